# A validation loss chooses whom to leave out. It needs no fhat.
name: auto
