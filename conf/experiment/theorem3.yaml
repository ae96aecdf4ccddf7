# @package _global_
# Theorem 3: with fhat < f, the iterates of CWTM run away. At lr=1 the stated rate is exact.
defaults:
  - override /strategy: cwtm
  - override /attack: runaway
  - override /data: quadratic

data:
  G: 0
rounds: 30

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      fhat: 0,1,2,3
      lr: 1,0.5
