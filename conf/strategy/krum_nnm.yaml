# Nearest-neighbour mixing, then krum.
name: krum_nnm
