# @package _global_
# Federations of many kinds in which every site is honest, beside FedAvg.
defaults:
  - override /data: fashion_mnist

data:
  _only_for_:
    fashion_mnist: {size: 14}
    mnist: {size: 14}

n: 5
f: 0
fhat: 1
alpha: 1
examples: 3000
local_epochs: 1
lr: 0.05
rounds: 30
hold_out: true
validation_size: 0
eval_every: 30

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      strategy: trust
      seed: 0,1,2
    cases:
      # Sizes and data.
      - sizes=equal,falling
      - alpha=0.1 n=5,16
      - sizes=giant lr=0.01 rounds=8,30
      - sizes=giant n=2 lr=0.01
      - copies=3 alpha=0.3 model=linear batch_size=null local_epochs=5
      - copies=2 n=3 alpha=0.3
      # Training.
      - sizes=falling momentum=0.9
      - sizes=falling,giant optimizer=adam lr=0.001
      - sizes=falling server=adam
      - sizes=falling batch_size=null local_epochs=5
      - sizes=falling,giant model.norm=batch
      - sizes=falling data.task=regression lr=0.003
      - sizes=falling schedule=cosine,restarts
      - sizes=falling update_noise=0.01
      - sizes=falling pretrain=1000 lr=0.01 rounds=5
      - workloads=[1,1,1,4,8] lr=0.005 rounds=15
      # Coming and going.
      - n=2 schedule=warmup reconnects=10
      - n=10 sample=2 rounds=60
      - n=40 sample=6 alpha=0.3 rounds=60
      - sizes=falling availability=0.7
      # One unusual site.
      - lone_class=1 alpha=3 pretrain=0,1000
      - lone_class=1 alpha=3 n=4 pretrain=1000 optimizer=adam lr=0.003
      - lone_class=1 alpha=3 pretrain=0,1000 model=linear batch_size=null local_epochs=5
      - lone_class=1 alpha=3 n=5,12 joins=15 rounds=45
      - lone_class=1 alpha=3 n=2 pretrain=1000
      - lone_images=true alpha=3 pretrain=0,1000
      - lone_images=true alpha=3 n=12 rounds=45
    beside:
      - strategy=oracle fhat=0 weights=size
