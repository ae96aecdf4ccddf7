"""Between Flower's `Parameters`, results and proxies, and the round's own types."""

import time
from collections.abc import Sequence
from contextlib import suppress
from threading import Thread
from typing import Any, TypeAlias

from flwr.common import Code, EvaluateRes, FitRes, GetParametersIns, Parameters
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy

from fedro_flwr.errors import UsageError
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.record import log
from fedro_flwr.server.replies import Inbox, Reply, count_failed
from fedro_flwr.strategies.defence import Defence
from fedro_flwr.strategies.settings import layers
from fedro_flwr.strategies.start import consensus

FitResults: TypeAlias = list[tuple[ClientProxy, FitRes]]
FitFailures: TypeAlias = list[tuple[ClientProxy, FitRes] | BaseException]
EvaluateResults: TypeAlias = list[tuple[ClientProxy, EvaluateRes]]
EvaluateFailures: TypeAlias = list[tuple[ClientProxy, EvaluateRes] | BaseException]

_A_DAY = 86400  # how long Flower itself waits for clients
START_CLIENTS = 25  # asked for a starting model, unless the rule needs more
START_GRACE, START_DEADLINE = 10.0, 300.0  # seconds for stragglers, and for enough answers


def to_tensors(parameters: Parameters) -> Tensors:
    return {str(i): data for i, data in enumerate(parameters.tensors)}


def to_parameters(tensors: Tensors) -> Parameters:
    return Parameters(list(tensors.values()), "numpy.ndarray")


def fit_inbox(results: FitResults, failures: FitFailures, asked: int) -> Inbox:
    replies = [Reply(str(c.cid), to_tensors(res.parameters), res.metrics) for c, res in results]
    return _inbox(replies, failures, asked)


def evaluate_inbox(results: EvaluateResults, failures: EvaluateFailures, asked: int) -> Inbox:
    replies = [Reply(str(c.cid), metrics=res.metrics, loss=res.loss) for c, res in results]
    return _inbox(replies, failures, asked)


def wait_for_clients(strategy: Any, defence: Defence, manager: ClientManager) -> int:
    """Wait here, and say so: FedAvg waits in silence, and only after it has sized its sample."""
    own = (getattr(layer, "min_available_clients", 0) for layer in layers(strategy))
    needed = max(defence.min_clients, *own)
    if (connected := manager.num_available()) < needed:
        log.info("%s: waiting for %d clients, %d connected", defence, needed, connected)
        manager.wait_for(needed, _A_DAY)
    return needed


def starting_model(strategy: Any, defence: Defence, manager: ClientManager) -> Parameters:
    """Ask many clients for their models. Flower would ask one, who may be Byzantine."""
    needed = wait_for_clients(strategy, defence, manager)
    clients = manager.sample(max(needed, min(manager.num_available(), START_CLIENTS)))
    replies = _ask(clients, enough=max(defence.min_clients, len(clients) // 2 + 1))
    tensors = consensus(defence, Inbox(replies, asked=len(clients)))
    if tensors is None:
        raise UsageError(
            f"no starting model: {len(replies)} of {len(clients)} clients answered "
            "get_parameters, and too few of their models agree; pass initial_parameters"
        )
    log.info("starting from the per-coordinate median of %d clients' models", len(replies))
    return to_parameters(tensors)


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


def _inbox(replies: list[Reply], failures: FitFailures | EvaluateFailures, asked: int) -> Inbox:
    nodes = (str(failure[0].cid) if isinstance(failure, tuple) else None for failure in failures)
    return Inbox(replies, count_failed(nodes, replies), asked)
