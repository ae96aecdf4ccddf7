# Adaptive clipping, then nearest-neighbour mixing, then cwtm.
name: cwtm_nnm_arc
