# @package _global_
# One cell of the paper's experiment (section 5 and appendix F).
defaults:
  - override /strategy: cwtm
  - override /attack: gaussian
  - override /model: resnet20
  - override /data: cifar10

n: 16
rounds: ${if_equal:${alpha},0.1,800,400}
local_steps: ${if_equal:${alpha},0.1,49,98}
batch_size: 64
weight_decay: 5.0e-4
schedule: paper
lr: 0.1 # The paper tunes lr over 0.5, 0.2, 0.1 and 0.05, and does not name the winners.
eval_every: 1
