# @package _global_
# The paper's Table 3: 48 runs of ResNet-20. It needs GPUs.
# To choose each cell's lr from the paper's four values, add tune=0.5,0.2,0.1,0.05.
defaults:
  - paper

report:
  paper: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      fhat: range(0,8)
      f: 0,4
      alpha: 0.1,1,10
