"""Many experiments on a pool of Ray actors. docs/sweeps.md is the manual."""
