# @package _global_
# The grid of Table 3 with a small model and a short schedule, for a CPU.
defaults:
  - override /model: cnn
  - override /data: cifar10

rounds: 150
local_steps: 6
batch_size: 32
lr: 0.05
schedule: paper
eval_every: 15

report:
  paper: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      fhat: range(0,8)
      f: 0,4
      alpha: 0.1,1,10
