# @package _global_
# The gauntlet in minutes: images of half the width, one seed, and the cases that decide it.
defaults:
  - gauntlet
  - _self_

data:
  _only_for_:
    fashion_mnist: {size: 14}
    mnist: {size: 14}

hydra:
  sweeper:
    params:
      strategy: trust,cwtm_nnm_arc
      seed: 0
    cases:
      - attack=none,gaussian,sign_flip,ipm,alie,mimic,label_flip
      - attack=fang,rop,poisonedfl,ascent,blind_spot,chameleon,shrink,opt_ipm,opt_alie
      - attack=ascent,blind_spot,shrink attack_noise=0
      - attack=blind_spot attack_period=10
      - attack=blind_spot attack_rename=10
