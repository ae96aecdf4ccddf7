# Nearest-neighbour mixing, then cwtm.
name: cwtm_nnm
