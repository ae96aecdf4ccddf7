"""Dealing with the clients outside a round: waiting for them, and asking for a starting model."""

import time
from collections.abc import Sequence
from contextlib import suppress
from threading import Thread
from typing import Any

from flwr.common import Code, GetParametersIns, Parameters
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy

from fedro_flwr.errors import UsageError
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import encode_model
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.start import consensus
from fedro_flwr.strategies.base import layers
from fedro_flwr.strategies.legacy.wire import to_parameters, to_tensors
from fedro_flwr.strategies.log import log

_A_DAY = 86400  # how long Flower itself waits for clients
START_CLIENTS = 25  # asked for a starting model, unless the rule needs more
START_GRACE, START_DEADLINE = 10.0, 300.0  # seconds for stragglers, and for enough answers


def wait_for(strategy: Any, config: Config, manager: ClientManager) -> int:
    """Wait here, and say so: FedAvg waits in silence, and only after it has sized its sample."""
    own = (getattr(layer, "min_available_clients", 0) for layer in layers(strategy))
    needed = max(config.min_clients, *own)
    if (connected := manager.num_available()) < needed:
        log.info("%s: waiting for %d clients, %d connected", config, needed, connected)
        manager.wait_for(needed, _A_DAY)
    return needed


def starting_model(strategy: Any, config: Config, manager: ClientManager) -> Parameters:
    """Ask many clients for their models. Flower would ask one, who may be Byzantine."""
    needed = wait_for(strategy, config, manager)
    clients = manager.sample(max(needed, min(manager.num_available(), START_CLIENTS)))
    replies = _ask(clients, enough=max(config.min_clients, len(clients) // 2 + 1))
    arrays = consensus(config, Replies(replies, asked=len(clients)))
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
