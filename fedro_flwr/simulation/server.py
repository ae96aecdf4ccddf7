"""Flower's own `Server` with our strategy, fed in process with a cohort's replies."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from flwr.common import Code, FitIns, FitRes, Parameters, Status
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAdam, FedAvgM, FedYogi, Strategy

from fedro_flwr._util.draws import generator
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks.contract import Model
from fedro_flwr.server.config import Config
from fedro_flwr.server.npy import encode
from fedro_flwr.server.state import State
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.state import SimulationState
from fedro_flwr.strategies import FedRo, Robust, RoundRecord, inner
from fedro_flwr.strategies.base import coordinator_of
from fedro_flwr.strategies.legacy.wire import to_parameters


class InProcessServer:
    def __init__(
        self, settings: Settings, config: Config, weights: Sequence[float], start: SimulationState
    ) -> None:
        s, self._records = settings, list[RoundRecord]()
        ours: dict[str, Any] = {"on_round": self._records.append}
        if s.weights != "equal":
            ours["weights"] = lambda node: weights[int(node) % s.n]
        counts: dict[str, Any] = {
            "min_fit_clients": s.per_round,
            "min_evaluate_clients": s.per_round,
            "min_available_clients": s.n,
        }
        self._optimiser = _optimiser(s, _serialise(start.w), counts)
        if self._optimiser is None:
            strategy: FedRo | Robust = FedRo("mean", **ours, **counts)
        else:
            strategy = Robust(self._optimiser, "mean", **ours)
            if start.optimiser:
                inner.recall(self._optimiser, start.optimiser, to_parameters)
        self._coordinator = coordinator_of(strategy)
        self._coordinator.config = config  # which may hold what no deployment can know
        self._manager = _SeededManager(s)
        self._server = Server(client_manager=self._manager, strategy=strategy)
        self._server.set_max_workers(1)  # the proxies only hand out what is ready

    def sample(self, t: int) -> list[int]:
        """Who takes part in round t."""
        return self._manager.draw(t)

    def fit_round(self, state: State, replies: Mapping[int, Model]) -> tuple[State, RoundRecord]:
        """What `step` returns, by way of Flower's loop and the wire."""
        self._coordinator.state = state
        self._server.parameters = _serialise(list(state.model.values()))
        self._manager.replies.update(replies)
        self._server.fit_round(server_round=state.round + 1, timeout=None)
        return self._coordinator.state, self._records.pop()

    def optimiser_memory(self) -> Tree:
        return self._optimiser and inner.memory(self._optimiser)


def _optimiser(s: Settings, w: Parameters, counts: dict[str, int]) -> Strategy | None:
    if s.server == "avg":
        return None
    common: dict[str, Any] = {"initial_parameters": w, **counts}
    if s.server == "avgm":
        rate = s.server_lr or 1.0
        return FedAvgM(server_learning_rate=rate, server_momentum=s.server_momentum, **common)
    kind = FedAdam if s.server == "adam" else FedYogi
    return kind(eta=s.server_lr or 0.01, beta_1=s.server_momentum, tau=1e-3, **common)


class _SeededManager(SimpleClientManager):
    """Samples by the seed and the round, not from the global `random`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings, self._drawn = settings, list[ClientProxy]()
        self.replies: dict[int, Model] = {}
        for k in range(settings.n):
            self.register(_Proxy(k, k, self.replies))

    def draw(self, t: int) -> list[int]:
        s = self._settings
        drawn = sorted(generator(s.seed, "sample", t).permutation(s.n)[: s.per_round].tolist())
        self._drawn = [_Proxy(k, s.node_id(k, t), self.replies) for k in drawn]
        return drawn

    def sample(self, *args: Any, **kwargs: Any) -> list[ClientProxy]:
        return self._drawn


class _Proxy(ClientProxy):
    def __init__(self, client: int, node_id: int, replies: dict[int, Model]) -> None:
        super().__init__(str(node_id))
        self.node_id, self._client, self._replies = node_id, client, replies

    def fit(self, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        if self._client not in self._replies:
            return FitRes(Status(Code.FIT_NOT_IMPLEMENTED, "no reply"), _serialise([]), 0, {})
        return FitRes(Status(Code.OK, ""), _serialise(self._replies.pop(self._client)), 1, {})

    def _never(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("the simulation asks its clients only to fit")

    evaluate = get_parameters = get_properties = reconnect = _never


def _serialise(arrays: Model) -> Parameters:
    return Parameters([encode(array) for array in arrays], "numpy.ndarray")
