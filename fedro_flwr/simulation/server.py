"""Flower's own `Server` with our strategy, fed in process with a cohort's replies."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from flwr.common import Code, FitIns, FitRes, NDArrays, Parameters, Status, parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy

from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.auto import Auto
from fedro_flwr.aggregators.contract import Chain, Context
from fedro_flwr.aggregators.cpu import ArraySource
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.aggregators.source import NotFiniteError
from fedro_flwr.draws import generator
from fedro_flwr.flat import flatten, unflatten
from fedro_flwr.server.npy import encode
from fedro_flwr.settings import Settings
from fedro_flwr.strategies import FedRo, RoundRecord


class InProcessServer:
    def __init__(self, settings: Settings, loss: Callable[[NDArrays], float] | None) -> None:
        s = self._settings = settings
        self._loss, self._records = loss, list[RoundRecord]()
        auto = s.fhat == "auto"
        self._rule = (
            Chain("auto", Auto())
            if auto
            else make_rule(s.strategy.resolve(), s.pre, **s.strategy.arguments())
        )
        choice: dict[str, Any] = {"validation_loss": loss} if auto else {"rule": self._rule}
        self.strategy = FedRo(
            **choice,
            fhat=s.fhat,
            missing=s.missing,
            seed=s.seed,
            on_round=self._records.append,
            min_fit_clients=s.per_round,
            min_evaluate_clients=s.per_round,
            min_available_clients=s.n,
        )
        self._manager = _SeededManager(s)
        self._server = Server(client_manager=self._manager, strategy=self.strategy)
        self._server.set_max_workers(1)  # the proxies only hand out what is ready

    def sample(self, t: int) -> list[int]:
        """Who takes part in round t."""
        return self._manager.draw(t)

    def fit_round(
        self, t: int, w: NDArrays, replies: dict[int, NDArrays]
    ) -> tuple[NDArrays, RoundRecord]:
        """The next model, and what the strategy did."""
        self._server.parameters = _serialise(w)
        self._manager.replies.update(replies)
        outcome = self._server.fit_round(server_round=t, timeout=None)
        assert outcome is not None  # the settings were checked to sample enough clients
        return parameters_to_ndarrays(outcome[0]) if outcome[0] else w, self._records.pop()

    def rule_at(self, t: int, w: NDArrays) -> Callable[[np.ndarray], np.ndarray]:
        """Round t's rule for an attacker, with the server's own draws, state and validation set."""
        s, loss = self._settings, self._loss

        def rule(updates: np.ndarray) -> np.ndarray:
            flat = flatten(w)
            rows = [[flat + update] for update in updates]
            context = Context(
                0 if s.fhat == "auto" else s.fhat,
                generator(s.seed, "rule", t),
                self.strategy.rule_state,
                loss and (lambda model: loss(unflatten(model, w))),
            )
            try:
                source = ArraySource(rows, [flat], flat.dtype)
                return self._rule(Rows.of(source, explain=False), context).model - flat
            except NotFiniteError:
                return np.full_like(flat, np.nan)

        return rule


class _SeededManager(SimpleClientManager):
    """Samples by the seed and the round, not from the global `random`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings, self._drawn = settings, list[int]()
        self.replies: dict[int, NDArrays] = {}
        for k in range(settings.n):
            self.register(_Proxy(k, self.replies))

    def draw(self, t: int) -> list[int]:
        s = self._settings
        self._drawn = sorted(
            generator(s.seed, "sample", t).permutation(s.n)[: s.per_round].tolist()
        )
        return self._drawn

    def sample(self, *args: Any, **kwargs: Any) -> list[ClientProxy]:
        return [self.clients[str(k)] for k in self._drawn]


class _Proxy(ClientProxy):
    def __init__(self, client: int, replies: dict[int, NDArrays]) -> None:
        super().__init__(str(client))
        self.node_id, self._replies = client, replies

    def fit(self, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        if self.node_id not in self._replies:
            return FitRes(Status(Code.FIT_NOT_IMPLEMENTED, "no reply"), _serialise([]), 0, {})
        return FitRes(Status(Code.OK, ""), _serialise(self._replies.pop(self.node_id)), 1, {})

    def _never(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("the simulation asks its clients only to fit")

    evaluate = get_parameters = get_properties = reconnect = _never


def _serialise(arrays: NDArrays) -> Parameters:
    return Parameters([encode(array) for array in arrays], "numpy.ndarray")
