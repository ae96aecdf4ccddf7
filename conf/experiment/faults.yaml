# @package _global_
# A few sites of unequal size, of which one may be broken, beside FedAvg over the sound ones.
defaults:
  - override /data: fashion_mnist

data:
  _only_for_:
    fashion_mnist: {size: 14}
    mnist: {size: 14}
model:
  _only_for_:
    mlp: {norm: false}

n: 5
f: 1
fhat: 1
sizes: falling
examples: 6000
local_epochs: 1
rounds: 30
hold_out: true
eval_every: 10

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      strategy: trust,cwtm,cwtm_nnm_arc
      seed: 0,1,2
    cases:
      - n=3,4,5,8 attack=none,wrong_labels,unscaled,big_step,stale,negated
      - n=3,4,5,8 attack=silent attack_start=${fedro_last:20,${rounds}}
      - lone_class=1 sizes=equal attack=none,wrong_labels
      - sizes=giant attack=none
      - availability=0.7 attack=none
    beside:
      - strategy=mean fhat=0 weights=size
      - strategy=oracle fhat=0 weights=size
