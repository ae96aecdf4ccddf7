# The experiment with IID clients in "Defending against Backdoors in Federated Learning with Robust
# Learning Rate". θ = 4 is fhat=3.
data: fashion_mnist
model: rlr_fashion.network
attack: rlr_fashion.Plus
partition: iid
n: 10
f: 1
fhat: 3
rounds: 20
local_epochs: 2
batch_size: 256
lr: 0.1
optimizer.momentum: 0.9
eval_every: 1
