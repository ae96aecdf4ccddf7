# Covariance-bound agnostic filter.
name: caf
