# @package _global_
# fhat=auto against rules that are told the true f.
defaults:
  - override /data: fashion_mnist

alpha: 0.1
eval_every: 20

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      strategy: mean,cwtm,cwtm_nnm,krum_nnm
      fhat: 4,auto
      attack: gaussian,sign_flip,alie,opt_alie,opt_ipm
      f: 0,4
      seed: 0,1,2
