# As far out as the most remote honest update. Option: direction.
name: min_sum
