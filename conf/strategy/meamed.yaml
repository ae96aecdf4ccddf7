# The mean of the values nearest the median.
name: meamed
