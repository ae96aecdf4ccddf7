# @package _global_
# A data set of Hugging Face: data.dataset on the hub, or a folder at data.root. --help lists the options.
data:
  name: huggingface
partition: auto
f: null # Nobody attacks unless a key asks for it. Then f and fhat are fitted to the clients.
fhat: null
rounds: 100
lr: 0.05
eval_every: 5
