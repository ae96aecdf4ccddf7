# Repeated Krum, then a mean around the median. Needs n >= 4 fhat + 3.
name: bulyan
