# Nearest-neighbour mixing, then mean.
name: mean_nnm
