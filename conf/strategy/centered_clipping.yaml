# Clipping around the last update. Options: tau, iterations.
name: centered_clipping
