# The keys and their defaults are declared in fedro_flwr/settings, and come in as fedro_keys.
defaults:
  - fedro_keys
  - _self_
  - strategy: default # The default rule is cwtm.
  - attack: default # The default attack is gaussian.
  - client: honest
  - model: mlp
  - data: digits # The data come after the model, because a data set may choose its own model.
  - engine: local
  - experiment: null
  - override hydra/launcher: fedro
  - override hydra/sweeper: fedro
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

hydra:
  # Hydra writes nothing into `out`, which must be validated and locked first.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: .
    subdir: .
