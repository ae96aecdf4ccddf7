"""Between Flower's `Parameters`, results and proxies, and the round's own types."""

from typing import TypeAlias

from flwr.common import EvaluateRes, FitRes, Parameters
from flwr.server.client_proxy import ClientProxy

from fedro_flwr.server.metrics import Metrics, Reports
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.replies import Failure, Replies, Reply
from fedro_flwr.strategies.callbacks import Callback, call_safely

FitResults: TypeAlias = list[tuple[ClientProxy, FitRes]]
FitFailures: TypeAlias = list[tuple[ClientProxy, FitRes] | BaseException]
EvaluateResults: TypeAlias = list[tuple[ClientProxy, EvaluateRes]]
EvaluateFailures: TypeAlias = list[tuple[ClientProxy, EvaluateRes] | BaseException]


def to_tensors(parameters: Parameters) -> Tensors:
    return {str(i): data for i, data in enumerate(parameters.tensors)}


def to_parameters(tensors: Tensors) -> Parameters:
    return Parameters(list(tensors.values()), "numpy.ndarray")


def fit_replies(results: FitResults, failures: FitFailures) -> Replies:
    received = [
        Reply(str(c.cid), to_tensors(res.parameters), res.metrics, examples=res.num_examples)
        for c, res in results
    ]
    return Replies(received, [*map(_failure, failures)])


def evaluate_replies(results: EvaluateResults, failures: EvaluateFailures) -> Replies:
    received = [
        Reply(str(c.cid), {}, res.metrics, res.loss, res.num_examples) for c, res in results
    ]
    return Replies(received, [*map(_failure, failures)])


def summarise(reports: Reports, callback: Callback | None) -> Metrics:
    """What the callback makes of the clients' metrics, or else those pooled."""
    weighted = list(zip(reports.weights, reports.checked, strict=True))
    metrics = callback and call_safely(callback, weighted)
    return reports.pooled if metrics is None else metrics


def _failure(failure: tuple[ClientProxy, FitRes | EvaluateRes] | BaseException) -> Failure:
    if isinstance(failure, tuple):
        client, res = failure
        return Failure(str(client.cid), f"{res.status.code.name}: {res.status.message}")
    cause = failure.args[0] if failure.args else None  # DefaultWorkflow wraps Flower's Error
    return Failure(None, getattr(cause, "reason", None) or f"{type(failure).__name__}: {failure}")
