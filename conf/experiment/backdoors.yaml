# @package _global_
# Any rules against the published backdoors, with equal and with skewed data, beside an oracle.
# The attackers meet a trained model, and stop halfway, which shows how long their backdoor lasts.
defaults:
  - override /data: fashion_mnist

n: 20
f: 2
fhat: ${f}
attacker_data: copied
validation_size: 0
pretrain: 1000
lr: 0.05
rounds: 60
attack_stop: 30
eval_every: 5
report:
  metric: accuracy,attack_success_at_stop

attack:
  _only_for_:
    dba: &thorough {local_steps: 15}
    neurotoxin: *thorough
    constrain_and_scale: *thorough
    optimised_trigger: *thorough

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      strategy: trust,flame,alignins
      seed: 0,1,2
    cases:
      - alpha=1000,0.3 attack=dba,neurotoxin,constrain_and_scale,optimised_trigger
    beside:
      - strategy=oracle fhat=0
