# The subset of the least variance along its main axis.
name: smea
