# As far out as the two farthest honest updates are apart. Option: direction.
name: min_max
