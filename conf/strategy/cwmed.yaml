# Coordinate-wise median.
name: cwmed
