# Nearest-neighbour mixing, then gm.
name: gm_nnm
