# @package _global_
# Fashion-MNIST is downloaded, or read from data.root.
data:
  name: fashion_mnist
rounds: 100
lr: 0.05
eval_every: 5
