"""Dealing with the client manager: hiding banned clients, waiting, and a starting model."""

import time
from collections.abc import Sequence
from contextlib import suppress
from threading import Thread
from typing import Any

from flwr.common import Code, GetParametersIns, Parameters
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.criterion import Criterion

from fedro_flwr.errors import UsageError
from fedro_flwr.server.model import encode_model
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.start import consensus
from fedro_flwr.strategies.coordinator import Coordinator
from fedro_flwr.strategies.legacy.wire import to_parameters, to_tensors
from fedro_flwr.strategies.log import log
from fedro_flwr.strategies.sampling import least_available

START_CLIENTS = 25  # asked for a starting model, unless the rule needs more
START_GRACE, START_DEADLINE = 10.0, 300.0  # seconds for stragglers, and for enough answers


def connected(manager: ClientManager) -> list[str]:
    return [*map(str, manager.all())]


def allowed(coordinator: Coordinator, manager: ClientManager) -> Any:
    """The manager as a strategy samples from it."""
    return _WithoutBanned(manager, coordinator) if coordinator.bans.sites else manager


def wait_for(strategy: Any, coordinator: Coordinator, manager: ClientManager) -> int:
    return coordinator.wait_for_nodes(least_available(strategy), lambda: connected(manager))


def starting_model(strategy: Any, coordinator: Coordinator, manager: ClientManager) -> Parameters:
    """Ask many clients for their models. Flower would ask one, who may be Byzantine."""
    config, needed = coordinator.config, wait_for(strategy, coordinator, manager)
    manager = allowed(coordinator, manager)
    clients = manager.sample(max(needed, min(manager.num_available(), START_CLIENTS)))
    replies = _ask(clients, enough=max(config.min_clients, len(clients) // 2 + 1))
    arrays = consensus(config, Replies(replies, asked=[str(client.cid) for client in clients]))
    if not arrays:
        raise UsageError(
            f"no starting model: {len(replies)} of {len(clients)} clients answered "
            "get_parameters, and too few of their models agree; pass initial_parameters"
        )
    log.info("starting from the per-coordinate median of %d clients' models", len(replies))
    return to_parameters(encode_model(arrays))


def _ask(clients: Sequence[ClientProxy], enough: int) -> list[Reply]:
    replies: list[Reply] = []

    def ask(client: ClientProxy) -> None:
        with suppress(Exception):  # a client that fails is a missing reply, as in any round
            res = client.get_parameters(GetParametersIns({}), START_DEADLINE, 0)
            if res.status.code == Code.OK:
                replies.append(Reply(str(client.cid), to_tensors(res.parameters)))

    # Daemons, because a client that never answers must not keep the process alive either.
    threads = [Thread(target=ask, args=[client], daemon=True) for client in clients]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + START_DEADLINE
    for thread in threads:
        while thread.is_alive() and time.monotonic() < deadline:
            if len(replies) >= enough:
                deadline = min(deadline, time.monotonic() + START_GRACE)
            thread.join(0.05)
    return list(replies)


class _WithoutBanned:
    def __init__(self, manager: ClientManager, coordinator: Coordinator) -> None:
        self._manager, self._is_banned = manager, coordinator.is_banned

    def all(self) -> dict[str, ClientProxy]:
        return {k: each for k, each in self._manager.all().items() if not self._is_banned(str(k))}

    def num_available(self) -> int:
        return len(self.all())

    def __len__(self) -> int:
        return self.num_available()

    def sample(
        self,
        num_clients: int,
        min_num_clients: int | None = None,
        criterion: Criterion | None = None,
    ) -> list[ClientProxy]:
        is_banned = self._is_banned

        class Allowed(Criterion):
            def select(self, client: ClientProxy) -> bool:
                return not is_banned(str(client.cid)) and (
                    not criterion or criterion.select(client)
                )

        return self._manager.sample(num_clients, min_num_clients, Allowed())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)
