"""Flower's own `Server` with our strategy, fed in process with a cohort's replies."""

from collections.abc import Mapping
from typing import Any, NoReturn

from flwr.common import Code, FitIns, FitRes, Parameters, Status
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy

from fedro_flwr.attacks.contract import Model
from fedro_flwr.draws import generator
from fedro_flwr.server.config import Config
from fedro_flwr.server.npy import encode
from fedro_flwr.server.state import State
from fedro_flwr.settings import Settings
from fedro_flwr.strategies import FedRo, RoundRecord
from fedro_flwr.strategies.base import coordinator_of


class InProcessServer:
    def __init__(self, settings: Settings, config: Config) -> None:
        s, self._records = settings, list[RoundRecord]()
        strategy = FedRo(
            "mean",
            on_round=self._records.append,
            min_fit_clients=s.per_round,
            min_evaluate_clients=s.per_round,
            min_available_clients=s.n,
        )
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
