"""Client classes as a user would write them."""

import random

import numpy as np
import torch

from fedro_flwr.clients import BackdoorClient, HonestClient


class Unchanged(HonestClient):
    pass


class Restless(HonestClient):
    """It keeps Adam's moments, and draws from every generator there is."""

    jitter: float = 1e-3

    def optimizer(self):
        self.adam = torch.optim.Adam(self.trainable, 1e-3)
        if self.state:
            self.adam.load_state_dict(self.state["adam"])
        return self.adam

    def fit(self, parameters, config):
        arrays, size, metrics = super().fit(parameters, config)
        self.state["adam"] = self.adam.state_dict()
        draws = random.random() + np.random.rand() + self.rng.random() + float(torch.rand(()))  # noqa: NPY002
        taken = int(self.adam.state[self.trainable[0]]["step"])
        metrics |= {"steps": taken, "id": self.client_id, "word": "no number"}
        return [x + self.jitter * draws for x in arrays], size, metrics


class Counting(HonestClient):
    def finish(self, update):
        self.state["mine"] = self.state.get("mine", 0) + 1
        self.shared["ours"] = [*self.shared.get("ours", []), self.client_id]
        return update

    def measure(self):
        return {"mine": self.state.get("mine", 0), "ours": len(self.shared.get("ours", []))}


class Edge(BackdoorClient):
    def trigger(self, x):
        x[..., 0] = 3
        return x


class Told(HonestClient):
    """It refuses to train unless it is told what the test expects."""

    expected: tuple = ()

    def begin(self, parameters, config):
        super().begin(parameters, config)
        told = self.lr, self.steps, self.batch_size, config["round-attackers"]
        assert [*told, config["round-clients"], config["attackers"]] == self.expected


class Boasting(HonestClient):
    def __init__(self, model, data, *, factor=1, **options):
        super().__init__(model, data, **options)
        self.factor = factor

    def fit(self, parameters, config):
        arrays, size, _ = super().fit(parameters, config)
        return arrays, size * self.factor if self.client_id == 0 else size, {}


class Wrong(HonestClient):
    how: str = ""

    def fit(self, parameters, config):
        if self.how == "unready":
            self.batches()
        if self.how == "module":
            self.state["old"] = self.model
        arrays = parameters[1:] if self.how == "shapes" else parameters
        metrics = {"=1+1": 1} if self.how == "name" else {}
        metrics |= {f"n{k}": k for k in range(17)} if self.how == "many" else {}
        return arrays if self.how == "bare" else (arrays, 1, metrics)


class Shadowing(HonestClient):
    lr = 0.5


class Closed(HonestClient):
    def __init__(self, model, data):
        super().__init__(model, data)
