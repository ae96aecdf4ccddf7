"""The cell f = 2 under sign flipping, in ByzFL itself: python in_byzfl.py ROOT [SEED].

ROOT holds MNIST as torchvision keeps it, in MNIST/raw.
"""

import sys

import byzfl
from byzfl.utils.misc import set_random_seed
from torch.utils.data import DataLoader, random_split
from torchvision import datasets, transforms

root, seed, f = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 0, 2
pixels = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.1307, 0.3081)])
train, test = (datasets.MNIST(root, part, pixels, download=True) for part in (True, False))

set_random_seed(0)
split = {"data_distribution_name": "gamma_similarity_niid", "distribution_parameter": 0.0}
split |= {
    "nb_honest": 10,
    "data_loader": random_split(train, [48_000, 12_000])[0],
    "batch_size": 25,
}
loaders = byzfl.DataDistributor(split).split_data()

set_random_seed(seed)
shared = {"model_name": "cnn_mnist", "device": "cpu", "optimizer_name": "SGD", "milestones": []}
shared |= {"learning_rate": 0.1, "learning_rate_decay": 1.0, "weight_decay": 1e-4}
local = {"loss_name": "NLLLoss", "momentum": 0.9, "nb_labels": 10, "LabelFlipping": False}
local |= {"store_per_client_metrics": False}
clients = [byzfl.Client(shared | local | {"training_dataloader": each}) for each in loaders]
steps = [{"name": "Clipping", "parameters": {"c": 2.0}}, {"name": "NNM", "parameters": {"f": f}}]
defence = {"aggregator_info": {"name": "TrMean", "parameters": {"f": f}}, "pre_agg_list": steps}
server = byzfl.Server(shared | defence | {"test_loader": DataLoader(test, 128)})

for step in range(801):
    if step % 50 == 0:
        print(step, server.compute_test_accuracy(), flush=True)
    if step == 800:
        break
    for client in clients:
        client.set_model_state(server.get_dict_parameters())
        client.compute_gradients()
    honest = [client.get_flat_gradients_with_momentum() for client in clients]
    server.update_model_with_gradients(honest + [byzfl.SignFlipping()(honest)] * f)
