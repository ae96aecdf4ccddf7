# The Byzantine clients behave honestly.
name: none
