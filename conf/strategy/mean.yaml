# The unweighted mean. Not robust.
name: mean
