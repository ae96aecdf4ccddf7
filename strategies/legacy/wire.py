"""Converts between Flower's `Parameters`, results and proxies, and the round's own types."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from flwr.common import EvaluateRes, FitRes, Parameters
from flwr.server.client_proxy import ClientProxy

from fedro_flwr._util.flat import numbered
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.replies import Failure, Replies, Reply
from fedro_flwr.strategies.metrics import Pool

FitResults: TypeAlias = list[tuple[ClientProxy, FitRes]]
FitFailures: TypeAlias = list[tuple[ClientProxy, FitRes] | BaseException]
EvaluateResults: TypeAlias = list[tuple[ClientProxy, EvaluateRes]]
EvaluateFailures: TypeAlias = list[tuple[ClientProxy, EvaluateRes] | BaseException]


class ClientFailed(Exception):
    """Flower itself does not report which client raised an exception."""

    def __init__(self, node: str, cause: Exception, timed_out: bool) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.node, self.timed_out = node, timed_out


def to_tensors(parameters: Parameters) -> Tensors:
    return numbered(parameters.tensors)


def to_parameters(tensors: Tensors) -> Parameters:
    return Parameters(list(tensors.values()), "numpy.ndarray")


def overwrite(parameters: Parameters, tensors: Tensors) -> None:
    parameters.tensors = [*tensors.values()]


def replies(results: FitResults | EvaluateResults, failures: Sequence[Any]) -> Replies:
    received = [
        Reply(str(client.cid), to_tensors(res.parameters), res.metrics, examples=res.num_examples)
        if isinstance(res, FitRes)
        else Reply(str(client.cid), {}, res.metrics, res.loss, res.num_examples)
        for client, res in results
    ]
    return Replies(received, [_failure(x) for x in failures if not getattr(x, "timed_out", False)])


def _failure(failure: tuple[ClientProxy, FitRes | EvaluateRes] | BaseException) -> Failure:
    if isinstance(failure, tuple):
        client, res = failure
        return Failure(str(client.cid), f"{res.status.code.name}: {res.status.message}")
    return Failure(failure.node if isinstance(failure, ClientFailed) else None, str(failure))


def pool(callback: Any) -> Pool | None:
    """A user's callback in the form that `summarise` takes."""
    return callback and (lambda sites: callback([(k, dict(own)) for k, own, _ in sites]))
