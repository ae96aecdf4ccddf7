# @package _global_
# Theorem 5: each of its two step sizes keeps training under its bound, (14) or (15).
defaults:
  - override /attack: sign_flip
  - override /data: quadratic

data:
  w0: 100 # From this distant start, the bounds' decaying terms show above their floors.
smoothness: ${oc.select:data.L,1.0}
beta: 0.9

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      strategy: cwtm,krum_nnm
      schedule: theorem5,theorem5_pl
      rounds: 30,100,300,1000
