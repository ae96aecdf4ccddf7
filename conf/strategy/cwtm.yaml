# Coordinate-wise trimmed mean.
name: cwtm
