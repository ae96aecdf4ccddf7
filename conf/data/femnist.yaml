# @package _global_
# FEMNIST is downloaded from Hugging Face, or read from a copy at data.root.
defaults:
  - override /model: cnn

data:
  name: huggingface
  dataset: flwrlabs/femnist
  client: writer_id
partition: auto
sample: 32
rounds: 200
lr: 0.05
eval_every: 20
