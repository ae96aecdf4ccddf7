# @package _global_
# Your images at data.root, one folder per class. Options: size, augment, splits.
defaults:
  - override /model: cnn

data:
  name: folder
lr: 0.05
