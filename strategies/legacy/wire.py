"""Between Flower's `Parameters`, results and proxies, and the round's own types."""

from typing import TypeAlias

from flwr.common import EvaluateRes, FitRes, Parameters
from flwr.server.client_proxy import ClientProxy

from fedro_flwr.server.metrics import Metrics, Reports
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.replies import Replies, Reply, count_failed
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
    received = [Reply(str(c.cid), to_tensors(res.parameters), res.metrics) for c, res in results]
    return _with_failures(received, failures)


def evaluate_replies(results: EvaluateResults, failures: EvaluateFailures) -> Replies:
    received = [Reply(str(c.cid), metrics=res.metrics, loss=res.loss) for c, res in results]
    return _with_failures(received, failures)


def summarise(reports: Reports, callback: Callback | None) -> Metrics:
    """What the callback makes of the clients' metrics, or else their medians."""
    metrics = callback and call_safely(callback, [(1, own) for own in reports.checked])
    return reports.medians if metrics is None else metrics


def _with_failures(received: list[Reply], failures: FitFailures | EvaluateFailures) -> Replies:
    nodes = (str(failure[0].cid) if isinstance(failure, tuple) else None for failure in failures)
    return Replies(received, count_failed(nodes, received))
