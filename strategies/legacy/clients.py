"""Flower's clients as our strategies see them, and the starting model that they agree on."""

import time
from collections.abc import Sequence
from contextlib import suppress
from threading import Thread
from types import SimpleNamespace
from typing import Any

from flwr.common import Code, GetParametersIns
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy

from fedro_flwr.errors import UsageError
from fedro_flwr.server import start
from fedro_flwr.server.model import Tensors, encode_model
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.strategies.coordinator import Coordinator
from fedro_flwr.strategies.legacy.wire import ClientFailed, to_tensors

START_CLIENTS = 25  # The clients asked for a starting model, unless the rule needs more.
START_GRACE = 10.0  # The seconds left to slow clients, once enough have answered.


class Available:
    """A client manager of only these nodes. It never waits for more: it samples those it has."""

    def __init__(self, manager: ClientManager, nodes: Sequence[str]) -> None:
        known = {str(node): client for node, client in dict(manager.all()).items()}
        self._manager, self._clients = manager, {k: known[k] for k in nodes if k in known}

    def all(self) -> dict[str, ClientProxy]:
        return self._clients

    def __len__(self) -> int:
        return len(self._clients)

    num_available = __len__

    def sample(self, num_clients: int, min_num_clients: Any = None, criterion: Any = None) -> Any:
        ours = {k for k, each in self._clients.items() if not criterion or criterion.select(each)}
        allowed: Any = SimpleNamespace(select=lambda client: str(client.cid) in ours)
        return self._manager.sample(min(num_clients, len(ours)), 0, allowed)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)


class Watched:
    """A client that always has a timeout, and whose exceptions say whose they are."""

    def __init__(self, client: ClientProxy, timeout: float) -> None:
        self.client, self._timeout = client, timeout

    def fit(self, ins: Any, timeout: float | None = None, group_id: int | None = None) -> Any:
        return self._call(self.client.fit, ins, timeout or self._timeout, group_id)

    def evaluate(self, ins: Any, timeout: float | None = None, group_id: int | None = None) -> Any:
        return self._call(self.client.evaluate, ins, timeout or self._timeout, group_id)

    def _call(self, method: Any, ins: Any, timeout: float, group_id: int | None) -> Any:
        deadline = time.monotonic() + 0.99 * timeout  # The SuperLink has a clock of its own.
        try:
            return method(ins, timeout=timeout, group_id=group_id)
        except Exception as error:
            raise ClientFailed(str(self.client.cid), error, time.monotonic() > deadline) from error

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "client"), name)


def starting_model(coordinator: Coordinator, manager: ClientManager) -> Tensors:
    """Ask many clients for their models. Flower would ask one, who may be Byzantine."""
    config, nodes = coordinator.config, coordinator.roster.available(manager.all)
    clients = Available(manager, nodes).sample(max(config.min_clients, START_CLIENTS))
    enough = max(config.min_clients, len(clients) // 2 + 1)
    replies = _ask(clients, enough, coordinator.roster.timeout)
    arrays = start.starting_model(config, Replies(replies, asked=[str(x.cid) for x in clients]))
    if not arrays:
        coordinator.close()
        raise UsageError(
            f"no starting model: {len(replies)} of {len(clients)} clients answered "
            "get_parameters, and too few of their models agree; pass initial_parameters"
        )
    return encode_model(arrays)


def _ask(clients: Sequence[ClientProxy], enough: int, timeout: float) -> list[Reply]:
    replies: list[Reply] = []

    def ask(client: ClientProxy) -> None:
        with suppress(Exception):  # A client that fails is a missing reply, as in any round.
            res = client.get_parameters(GetParametersIns({}), timeout, 0)
            if res.status.code == Code.OK:
                replies.append(Reply(str(client.cid), to_tensors(res.parameters)))

    # The threads are daemons, so that a client that never answers cannot keep the process alive.
    threads = [Thread(target=ask, args=[client], daemon=True) for client in clients]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + timeout
    for thread in threads:
        while thread.is_alive() and time.monotonic() < deadline:
            if len(replies) >= enough:
                deadline = min(deadline, time.monotonic() + START_GRACE)
            thread.join(0.05)
    return list(replies)
