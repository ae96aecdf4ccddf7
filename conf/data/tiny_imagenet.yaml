# @package _global_
# Tiny-ImageNet is downloaded from Hugging Face, or read from a copy at data.root.
defaults:
  - override /model: cnn

data:
  name: huggingface
  dataset: zh-plus/tiny-imagenet
  augment: true
rounds: 200
local_steps: 6
lr: 0.05
weight_decay: 5.0e-4
eval_every: 10
