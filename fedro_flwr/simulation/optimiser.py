"""One of Flower's server optimisers, applied to the rule's result as `Robust` applies it."""

from typing import Any

from flwr.common import Code, FitRes, Status
from flwr.server.strategy import FedAdam, FedAvgM, FedYogi

from fedro_flwr._util.flat import numbered
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks.contract import Model
from fedro_flwr.server.inner import restored
from fedro_flwr.server.model import Arrays, decode_model, encode_model
from fedro_flwr.settings import Settings
from fedro_flwr.strategies.flower import prime_momentum
from fedro_flwr.strategies.legacy.wire import to_parameters, to_tensors
from fedro_flwr.strategies.memory import Memory, snapshot


class ServerOptimiser:
    def __init__(self, s: Settings, w: Model, memory: Tree) -> None:
        common: dict[str, Any] = {
            "initial_parameters": to_parameters(encode_model(numbered(w))),
            "fit_metrics_aggregation_fn": lambda _: {},  # Flower warns without this function.
        }
        self._strategy: Any
        if s.server in ("avg", "avgm"):
            rate, momentum = s.server_lr or 1.0, s.server_momentum * (s.server == "avgm")
            self._strategy = FedAvgM(server_learning_rate=rate, server_momentum=momentum, **common)
        else:
            kind = FedAdam if s.server == "adam" else FedYogi
            rate = s.server_lr or 0.01
            self._strategy = kind(eta=rate, beta_1=s.server_momentum, tau=1e-3, **common)
        self.memory = Memory(self._strategy, to_parameters)
        if memory:
            self.memory.restore(memory)

    def step(self, t: int, before: Arrays, aggregate: Arrays) -> Arrays:
        """The next model. Afterwards, `undo` takes the step out of the optimiser's memory."""
        self.undo, sent = snapshot(self._strategy), encode_model(aggregate)
        prime_momentum(self._strategy, t, before)
        reply = FitRes(Status(Code.OK, ""), to_parameters(sent), 1, {})
        output, _ = self._strategy.aggregate_fit(t, [(None, reply)], [])
        return decode_model(restored(before, sent, to_tensors(output), private=False))
