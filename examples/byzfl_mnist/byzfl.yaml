data: mnist
model: byzfl_mnist.model
partition: byzfl_mnist.SortedAmongTheHonest
strategy: {name: cwtm_nnm_clip, max_norm: 0.2}
attack: sign_flip
n: 12
f: 2
fhat: ${f}
rounds: 800
local_steps: 1
batch_size: 25
lr: 0.1
momentum: 0.9
weight_decay: 1.0e-4
eval_every: 50
