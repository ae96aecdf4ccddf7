"""What differential privacy costs, with the noise on the clients and with the noise on the server.

    python -m benchmarks.privacy FOLDER

FOLDER holds Fashion-MNIST. The clients are those of examples/private_client.py, with a linear model
on images of 14 × 14 pixels, and Flower's own loop calls them. Each figure is over three seeds.
"""

import argparse
import logging
import math
import runpy
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from flwr.common import NDArrays, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg, Strategy
from opacus.accountants.analysis.rdp import get_privacy_spent

from fedro_flwr.data.images.catalogue import fashion_mnist
from fedro_flwr.strategies import Robust, RoundRecord, Trust

# Opacus installs a package named `examples`, which hides our folder from `import`.
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/private_client.py"))
PrivateClient, ORDERS, cost = EXAMPLE["PrivateClient"], EXAMPLE["ORDERS"], EXAMPLE["cost"]

ROUNDS, SEEDS, NOISES = 20, range(3), (0, 1, 3)
SERVER_SITES, SERVER_NOISES, SERVER_CLIPS = 20, (0.1, 0.3, 1), (0.3, 1)


class Case(NamedTuple):
    sites: int = 5
    size: int = 4000
    loss_noise: float = PrivateClient.loss_noise
    skewed: bool = False
    fault: str = ""  # What is wrong with site 0, from the first round.


CASES = {
    "Equal": Case(),
    "Skewed": Case(skewed=True),
    "Small": Case(size=1000),
    "Small, `loss_noise=60`": Case(size=1000, loss_noise=60),
    "Wrong labels": Case(fault="labels"),
    "Negated update": Case(fault="negated"),
    "30 times the step": Case(fault="step"),
}


class Data(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor
    test: np.ndarray


class Negated(PrivateClient):
    def fit(self, parameters: NDArrays, config: Any) -> Any:
        weights, *rest = super().fit(parameters, config)
        return [2 * old - new for old, new in zip(parameters, weights, strict=True)], *rest


class Proxy(ClientProxy):
    def __init__(self, site: int, client: PrivateClient) -> None:
        super().__init__(str(site))
        self.client, self.epsilon = client.to_client(), 0.0

    def fit(self, ins: Any, timeout: Any, group_id: Any) -> Any:
        return self.client.fit(ins)

    def evaluate(self, ins: Any, timeout: Any, group_id: Any) -> Any:
        result = self.client.evaluate(ins)
        self.epsilon = result.metrics["epsilon"]
        return result

    get_parameters = get_properties = reconnect = None


def split(data: Data, case: Case, rng: np.random.Generator) -> list[np.ndarray]:
    """Each site's rows. Skewed sites share each class by a draw from Dirichlet(0.5)."""
    rows = rng.choice(np.flatnonzero(~data.test), case.sites * case.size, replace=False)
    if not case.skewed:
        return np.split(rows, case.sites)
    shares = rng.dirichlet([0.5] * case.sites, 10)[data.y[rows]]
    owners = rng.multinomial(1, shares).argmax(axis=1)
    return [rows[owners == site] for site in range(case.sites)]


def run(
    data: Data, case: Case, noise: float, strategy: Callable[..., Strategy], seed: int
) -> tuple[float, float]:
    """The last model's test accuracy in percent, and the greatest epsilon of any site."""
    np.random.seed(seed)  # noqa: NPY002 (Flower's wrapper draws its noise from this generator.)
    manager = SimpleClientManager()
    start = ndarrays_to_parameters([np.zeros((10, 196), np.float32), np.zeros(10, np.float32)])
    with TemporaryDirectory() as folder:
        for site, rows in enumerate(split(data, case, np.random.default_rng(seed))):
            fault = case.fault if site == 0 else ""
            client = (Negated if fault == "negated" else PrivateClient)(
                torch.nn.Linear(196, 10),
                data.x[rows],
                (data.y[rows] + (fault == "labels")) % 10,
                Path(folder, str(site)),
                size=round(len(rows), -2),
                budget=math.inf,
                noise=noise,
                loss_noise=case.loss_noise if noise else 0,
                lr=PrivateClient.lr * (30 if fault == "step" else 1),
            )
            client.rng.manual_seed(100 * seed + site)
            manager.register(Proxy(site, client))
        options = {"initial_parameters": start, "min_available_clients": case.sites}
        server = Server(client_manager=manager, strategy=strategy(**options))
        server.set_max_workers(1)
        server.fit(ROUNDS, None)
    weight, bias = parameters_to_ndarrays(server.parameters)
    guesses = (data.x[data.test].numpy() @ weight.T + bias).argmax(axis=1)
    accuracy = 100 * np.mean(guesses == data.y[data.test].numpy())
    return accuracy, max(proxy.epsilon for proxy in manager.all().values())


def spread(runs: list[tuple[float, float]]) -> str:
    accuracies = [accuracy for accuracy, _ in runs]
    return f"{np.mean(accuracies):.1f} ± {np.std(accuracies, ddof=1):.1f}"


def on_clients(data: Data, name: str, noise: float) -> str:
    case, plain, trusted, broken, sound, undone = CASES[name], [], [], 0, 0, 0
    for seed in SEEDS:
        records: list[RoundRecord] = []
        plain.append(run(data, case, noise, FedAvg, seed))
        trust = partial(Trust, seed=seed, on_round=records.append)
        trusted.append(run(data, case, noise, trust, seed))
        named = {site for record in records for site in record.alerts}
        broken += "0" in named
        sound += bool(named - {"0"} if case.fault else named)
        undone += sum(record.undone is not None for record in records)
    epsilon = f"{max(epsilon for _, epsilon in trusted):.2g}" if noise else "∞"
    cells = name, noise, epsilon, spread(plain), spread(trusted), broken if case.fault else ""
    return f"| {' | '.join(map(str, [*cells, sound, undone]))} |"


def on_server(data: Data, z: float, clip: float) -> str:
    wrapper = DifferentialPrivacyServerSideFixedClipping

    def flowers(**options: Any) -> Strategy:
        return wrapper(FedAvg(**options), z, clip, SERVER_SITES)

    def ours(**options: Any) -> Strategy:
        return Robust(wrapper(FedAvg(**options), 2 * z, clip, 1), "cwtm", fhat=5)

    case = Case(SERVER_SITES, 1000)
    cells = [spread([run(data, case, 0, each, seed) for seed in SEEDS]) for each in (flowers, ours)]
    epsilon, _ = get_privacy_spent(orders=ORDERS, rdp=ROUNDS * cost(1, z), delta=1e-5)
    return f"| {z} | {clip} | {epsilon:,.0f} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    records = fashion_mnist(parser.parse_args().folder, size=14)
    x = torch.tensor(records.x).flatten(1) / 255 - 0.3
    data = Data(x, torch.tensor(records.y).long(), records.test)
    torch.set_num_threads(1)
    logging.getLogger("flwr").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "Optimal order|Full backward hook")

    print("| Sites | Noise | ε | FedAvg | `Trust` | Found | False alerts | Undone |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in CASES:
        for noise in NOISES:
            print(on_clients(data, name, noise), flush=True)
    print("\n| z | C | ε | Flower's wrapper around FedAvg | This recipe |\n|--:|--:|--:|--:|--:|")
    for z in SERVER_NOISES:
        for clip in SERVER_CLIPS:
            print(on_server(data, z, clip), flush=True)


if __name__ == "__main__":
    main()
