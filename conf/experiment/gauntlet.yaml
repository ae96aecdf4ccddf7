# @package _global_
# Any rules against every attack, beside an oracle and the server alone. The rules are told f.
defaults:
  - override /data: fashion_mnist

alpha: 0.1
fhat: ${f}
hold_out: true
attack_noise: 0.25
eval_every: 20

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      strategy: trust,fltrust,fedgreed,cwtm_nnm_arc
      seed: 0,1,2
    cases:
      - attack=none,gaussian,sign_flip,ipm,alie,min_max,min_sum,mimic,label_flip
      - attack=fang,rop,poisonedfl,ascent,blind_spot,chameleon,shrink,opt_ipm,opt_alie
      - attack=ascent,blind_spot,shrink,opt_ipm attack_noise=0
      - attack=ascent,blind_spot attack_period=10
      - attack=ascent attack_start=${fedro_last:3,${rounds}}
      - attack=ascent,blind_spot attack_rename=10
    beside:
      # The oracle does the same under every attack, so one attack stands for all.
      - strategy=oracle fhat=0 attack=none
      - strategy=oracle fhat=0 attack=sign_flip attack_noise=0 attack_rename=null
      - strategy=mean partition=validation alpha=1 n=1 f=0 fhat=0 sample=null
