# @package _global_
# Theorem 4: nobody attacks, and still every robust rule stops at the floor that its fhat sets.
# L is 1, so lr=2 freezes or alternates, and a larger one diverges.
defaults:
  - override /attack: none
  - override /data: quadratic

rounds: 30

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      strategy: cwtm,cwmed,gm,krum,krum_nnm
      fhat: 4,5,6,7
      lr: 0.5,2,2.1
      local_steps: 1,2
