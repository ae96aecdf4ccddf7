# @package _global_
# CIFAR-10 is downloaded, or read from data.root. Option: augment.
defaults:
  - override /model: cnn

data:
  name: cifar10
rounds: 200
local_steps: 6
lr: 0.05
weight_decay: 5.0e-4
eval_every: 10
