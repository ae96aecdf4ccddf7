# Geometric median.
name: gm
