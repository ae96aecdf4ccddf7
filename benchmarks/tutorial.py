"""The baseline: a simulation written the way Flower's PyTorch tutorial teaches.

It has the tutorial's parts (the simulation runtime, a DataLoader over torchvision transforms,
torch's SGD and a built-in strategy), and one advantage: each worker loads the data only once.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedTrimmedAvg
from flwr.simulation import run_simulation
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision import transforms

from fedro_flwr.cluster.connection import private_ray
from fedro_flwr.data.images.catalogue import DATA
from fedro_flwr.models.builtin import MODELS
from fedro_flwr.settings import Settings
from fedro_flwr.tasks.partition import dirichlet, equal_sizes


class Pictures(Dataset):
    def __init__(self, name: str, root: Path | None) -> None:
        images = DATA[name](root)
        self.x, self.y = images.x[~images.test], images.y[~images.test]
        sample = self.x[:1000] / 255
        steps = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
        normalise = transforms.Normalize(sample.mean((0, 1, 2)), sample.std((0, 1, 2)))
        self.transform = transforms.Compose(
            [*steps * (name == "cifar10"), transforms.ToTensor(), normalise]
        )

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.x[index].squeeze())), int(self.y[index])


@cache
def shards(name: str, root: Path | None, n: int, alpha: float) -> list[Subset]:
    pictures = Pictures(name, root)
    return [
        Subset(pictures, each)
        for each in dirichlet(
            pictures.y, equal_sizes(len(pictures.y), n), alpha, np.random.default_rng(0)
        )
    ]


def epochs(loader: DataLoader) -> Iterator[list[torch.Tensor]]:
    while True:
        yield from loader


def round_times(s: Settings, cpus_per_client: int) -> np.ndarray:
    """Seconds for each round of the experiment `s`."""
    where = s.data.name, s.execution.data_root, s.n, s.alpha
    shape = tuple(shards(*where)[0][0][0].shape)
    client_app, server_app, stamps = ClientApp(), ServerApp(), []

    @client_app.train()
    def train(message: Message, context: Context) -> Message:
        k, model = int(context.node_config["partition-id"]), MODELS[s.model.name](shape, 10)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        if k >= s.n - s.f:
            for parameter in model.parameters():
                torch.nn.init.normal_(parameter, std=5**0.5)
        else:
            optimiser = torch.optim.SGD(model.parameters(), lr=s.lr, weight_decay=s.weight_decay)
            loader = DataLoader(shards(*where)[k], s.batch_size, shuffle=True, drop_last=True)
            for x, y in islice(epochs(loader), s.local_steps):
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(model(x), y).backward()
                optimiser.step()
        content = {
            "arrays": ArrayRecord(model.state_dict()),
            "metrics": MetricRecord({"num-examples": 1}),
        }
        return Message(RecordDict(content), reply_to=message)

    @server_app.main()
    def main(grid: Grid, context: Context) -> None:
        strategy = FedTrimmedAvg(fraction_evaluate=0, min_train_nodes=s.n, beta=s.f / s.n)
        start = ArrayRecord(MODELS[s.model.name](shape, 10).state_dict())
        result = strategy.start(
            grid, start, s.rounds, evaluate_fn=lambda *_: stamps.append(perf_counter())
        )
        stamps.append(result.arrays)

    resources = {"client_resources": {"num_cpus": cpus_per_client, "num_gpus": 0}}
    with private_ray(gpus=0):  # Flower would start one that listens on every address
        run_simulation(server_app, client_app, s.n, backend_config=resources)
    # Flower's runtime swallows errors. Had only the attackers replied, the weights would be noise.
    *times, model = stamps
    if len(times) != s.rounds + 1 or np.abs(model.to_numpy_ndarrays()[0]).mean() > 0.5:
        raise RuntimeError("the baseline did not train")
    return np.diff(times)
