"""Flower's own `Server` with our strategy, fed in process with a cohort's replies."""

from collections.abc import Mapping
from typing import Any, NoReturn

from flwr.common import Code, FitIns, FitRes, Parameters, Status
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAdam, FedAvgM, FedYogi, Strategy

from fedro_flwr._util.draws import generator
from fedro_flwr._util.resident import Resident
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks.contract import Attack, Model
from fedro_flwr.server.config import Config
from fedro_flwr.server.npy import encode
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.state import State
from fedro_flwr.settings import Settings
from fedro_flwr.settings.experiment import UNUSUAL
from fedro_flwr.simulation.own_losses import OwnLosses
from fedro_flwr.simulation.server_config import strategy_arguments, weight_of
from fedro_flwr.simulation.state import SimulationState
from fedro_flwr.strategies import FedRo, Robust, RoundRecord
from fedro_flwr.strategies.legacy.wire import to_parameters
from fedro_flwr.strategies.memory import Memory
from fedro_flwr.tasks.task import Task


class InProcessServer:
    def __init__(
        self, settings: Settings, task: Task, start: SimulationState, attack: Attack | None
    ) -> None:
        s, arguments = settings, strategy_arguments(settings, task)
        optimiser = _optimiser(s, _serialise(start.w))
        strategy = FedRo(**arguments) if optimiser is None else Robust(optimiser, **arguments)
        self._memory = Memory(optimiser, to_parameters)
        if start.optimiser:
            self._memory.restore(start.optimiser)
        self._coordinator, self._manager = strategy.coordinator, _SeededManager(s, task)
        self._server = Server(client_manager=self._manager, strategy=strategy)
        self._server.set_max_workers(1)  # the proxies only hand out what is ready
        self._settings, self._losses = s, None
        if self.config.rule.rule.learns_trust and s.evaluate and not self.config.validation_loss:
            self._losses = OwnLosses(s, task, attack)

    @property
    def config(self) -> Config:
        return self._coordinator.config

    def sample(self, t: int) -> list[int]:
        """Who takes part in round t."""
        return self._manager.draw(t)

    def with_first_losses(self, state: State) -> State:
        """The clients that were drawn evaluate the starting model, if the rule asks for that."""
        self._coordinator.state = state
        if self._coordinator.lacks_first_losses:
            self._evaluate(state.round + 1)
        return self._coordinator.state

    def fit_round(self, state: State, replies: Mapping[int, Model]) -> tuple[State, RoundRecord]:
        """What `step` returns, by way of Flower's loop and the wire."""
        self._coordinator.state = state
        self._server.parameters = _serialise(list(state.model.values()))
        self._manager.replies.update(replies)
        self._server.fit_round(server_round=state.round + 1, timeout=None)
        self._evaluate(state.round + 1)
        self._coordinator.settle()
        self._coordinator.referee.forget()  # A checkpoint has no way back, so no run may use one.
        assert self._coordinator.record is not None
        return self._coordinator.state, self._coordinator.record

    def optimiser_memory(self) -> Tree:
        return self._memory.save()

    def _evaluate(self, t: int) -> None:
        """By the clients of round t, as they are in that round."""
        if self._losses:
            state = self._coordinator.state
            losses = self._losses.of(self._manager.drawn, t, [*state.model.values()])
            replies = [Reply(str(self._settings.node_id(k, t)), loss=x) for k, x in losses.items()]
            self._coordinator.evaluate(state.round, Replies(replies))


def _optimiser(s: Settings, w: Parameters) -> Strategy | None:
    if s.server == "avg" and s.server_lr is None:
        return None
    if s.server in ("avg", "avgm"):
        rate, momentum = s.server_lr or 1.0, s.server_momentum * (s.server == "avgm")
        return FedAvgM(initial_parameters=w, server_learning_rate=rate, server_momentum=momentum)
    kind = FedAdam if s.server == "adam" else FedYogi
    return kind(initial_parameters=w, eta=s.server_lr or 0.01, beta_1=s.server_momentum, tau=1e-3)


class _SeededManager(SimpleClientManager):
    """Only the round's sample is connected, which is drawn by the seed and the round."""

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__()
        self._settings, self._task = settings, task
        self.replies: dict[int, Model] = {}
        self.drawn: list[int] = []

    def draw(self, t: int) -> list[int]:
        s = self._settings
        order = generator(s.seed, "sample", t).permutation(s.n)
        joined = order[(order != UNUSUAL) | (t >= s.joins)]
        drawn = self.drawn = sorted(joined[: s.per_round].tolist())
        sizes = {k: weight_of(s, self._task, k, t) for k in drawn}
        proxies = (_Proxy(k, s.node_id(k, t), sizes[k], self.replies) for k in drawn)
        self.clients = {proxy.cid: proxy for proxy in proxies}
        return drawn

    def sample(self, *args: Any, **kwargs: Any) -> list[ClientProxy]:
        return [*self.clients.values()]


class _Proxy(ClientProxy):
    def __init__(self, client: int, node_id: int, size: int, replies: dict[int, Model]) -> None:
        super().__init__(str(node_id))
        self.node_id, self._client, self._size, self._replies = node_id, client, size, replies

    def fit(self, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        if self._client not in self._replies:
            return FitRes(Status(Code.FIT_NOT_IMPLEMENTED, "no reply"), _serialise([]), 0, {})
        return FitRes(
            Status(Code.OK, ""), _serialise(self._replies.pop(self._client)), self._size, {}
        )

    def _never(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("the simulation asks its clients only to fit")

    evaluate = get_parameters = get_properties = reconnect = _never


def _serialise(arrays: Model) -> Parameters:
    tensors: Any = arrays if isinstance(arrays, Resident) else [*map(encode, arrays)]
    return Parameters(tensors, "numpy.ndarray")
