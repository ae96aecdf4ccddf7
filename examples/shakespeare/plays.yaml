data: shakespeare.data
model: shakespeare.NextCharacter
partition: natural
sample: 10
rounds: 60
local_steps: 5
batch_size: 8
lr: 2
eval_every: 20
stack: false # vmap cannot train a GRU.
