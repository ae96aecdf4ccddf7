# The subset of the least diameter.
name: mda
