format: 3
settings:
  strategy: cwtm
  pre: []
  attack: mimic
  n: 5
  f: 1
  fhat: 1
  alpha: 1.0
  seed: 0
  data: digits
  model: mlp
  model.hidden: 2
  partition: dirichlet
  partition_options: {}
  sizes: equal
  examples: null
  lone_class: null
  weights: equal
  sample: null
  availability: 1.0
  attack_start: 1
  attack_period: null
  attack_noise: 0.0
  attack_rename: null
  attack_claim: 1.0
  missing: honest
  validation_size: 100
  hold_out: false
  validation_classes: null
  rounds: 2
  local_steps: 1
  local_epochs: null
  batch_size: 32
  lr: 0.05
  schedule: constant
  smoothness: 1.0
  beta: 0.5
  weight_decay: 0.0
  momentum: 0.0
  optimizer: sgd
  proximal_mu: 0.0
  server: avg
  server_lr: null
  server_momentum: 0.9
  precision: full
  output: last
code: {}
metrics:
- name: accuracy
  label: test accuracy
  percent: true
  higher_is_better: true
  headline: false
- name: loss
  label: test loss
  percent: false
  higher_is_better: false
  headline: false
- name: auroc
  label: AUROC
  percent: false
  higher_is_better: true
  headline: false
- name: balanced_accuracy
  label: balanced accuracy
  percent: true
  higher_is_better: true
  headline: false
- name: worst_client_accuracy
  label: worst honest client's accuracy
  percent: true
  higher_is_better: true
  headline: false
execution:
  engine: local
  device: cpu
  stack: auto
  eval_every: 1
  checkpoint_seconds: 1.0
  log: null
  alerts: false
  data_root: null
  resources:
    cpus: 1.0
    gpus: null
    max_cpus: null
    max_gpus: null
    address: null
    retries: 2
