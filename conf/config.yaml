# Every key can be set on the command line. docs/running.md explains them.
defaults:
  - _self_
  - strategy: cwtm
  - attack: gaussian
  - model: mlp
  - data: digits # after model, because a data set picks its own
  - engine: local
  - experiment: null
  - override hydra/launcher: fedro
  - override hydra/sweeper: fedro
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

n: 16
f: 4
fhat: 4
pre: []
sample: null
attack_start: 1
missing: byzantine

partition: dirichlet
alpha: 1
validation_size: 100
validation_classes: null

rounds: 60
local_steps: 5
batch_size: 32
lr: 0.01
schedule: constant
smoothness: 1.0
beta: 0.5
weight_decay: 0.0
momentum: 0.0
precision: full
output: last
seed: 0

out: null
dry_run: false
device: auto
stack: auto
eval_every: 1
checkpoint_seconds: 1
resources:
  cpus: 1
  gpus: null
  max_cpus: null
  max_gpus: null
  address: null
  retries: 2
report: {}

hydra:
  # Hydra writes nothing into `out`, which must be validated and locked first.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${fedro_scratch:}
  help:
    template: |
      Train against Byzantine clients:  python -m fedro_flwr.run strategy=krum_nnm fhat=5
      Sweep on Ray:                     python -m fedro_flwr.run -m fhat='range(0,8)' f=0,4

      Choices (group=name; a part's options are set like attack.z=1 or data.root=PATH):

      $APP_CONFIG_GROUPS
      Keys and their values:

      $CONFIG
