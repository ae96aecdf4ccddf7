# @package _global_
# Rules against attacks, on very unequal clients.
defaults:
  - override /data: fashion_mnist

alpha: 0.1
eval_every: 20

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      strategy: mean,cwtm,cwmed,gm,krum,multi_krum,centered_clipping,caf,cwtm_nnm,krum_nnm,cwtm_nnm_arc
      attack: gaussian,sign_flip,label_flip,alie,opt_alie,ipm,opt_ipm,mimic,min_max,min_sum,"nan",silent
      f: 0,4
