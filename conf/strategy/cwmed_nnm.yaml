# Nearest-neighbour mixing, then cwmed.
name: cwmed_nnm
