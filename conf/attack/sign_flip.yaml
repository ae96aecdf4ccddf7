# The honest mean update, reversed.
name: sign_flip
