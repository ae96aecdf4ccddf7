# @package _global_
# MNIST is downloaded, or read from data.root.
data:
  name: mnist
rounds: 100
lr: 0.05
eval_every: 5
