# @package _global_
# Your images at data.root, one folder per class. Options: size, augment, splits.
defaults:
  - override /model: cnn

data:
  name: folder
f: null # Nobody attacks unless a key asks for it. Then f and fhat are fitted to the clients.
fhat: null
lr: 0.05
