# @package _global_
# An .npz file at data.root, of x, y and perhaps client. Options: task, test.
data:
  name: arrays
partition: auto
f: null # Nobody attacks unless a key asks for it. Then f and fhat are fitted to the clients.
fhat: null
rounds: 100
eval_every: 5
