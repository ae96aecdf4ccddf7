# @package _global_
# The scalar problems of Theorems 3 and 4. Options: G, L, w0.
data:
  name: quadratic
rounds: 100
local_steps: 1
batch_size: null
lr: 0.5
