"""FedAvg with a robust rule in place of the weighted mean."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from flwr.app import MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from fedro_flwr.aggregators.registry import RuleLike
from fedro_flwr.server.config import Fhat
from fedro_flwr.strategies.message.adapter import Adapter

_Callback = Callable[[list[RecordDict], str], MetricRecord]


@dataclass(eq=False, repr=False)
class FedRo(Adapter, FedAvg):
    """`fedro_flwr.strategies.FedRo` for the Message API.

    It takes the arguments that are described there, and those of this API's FedAvg.

    Args:
        rule: A name such as "krum_nnm", the result of `make_rule`, or a function `(updates, fhat)
            -> update`.
        fhat: How many Byzantine clients to withstand, among those sampled in a round.

    Examples:
        >>> FedRo("cwtm_nnm", fhat=5).min_train_nodes
        11
    """

    rule: RuleLike = "cwtm"
    fhat: Fhat = None
    _: KW_ONLY
    fraction_train: float = 1.0
    fraction_evaluate: float = 1.0
    min_train_nodes: int = 2
    min_evaluate_nodes: int = 2
    min_available_nodes: int = 2
    weighted_by_key: str = "num-examples"
    arrayrecord_key: str = "arrays"
    configrecord_key: str = "config"
    train_metrics_aggr_fn: _Callback | None = None  # type: ignore[assignment]
    evaluate_metrics_aggr_fn: _Callback | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        FedAvg.__init__(self, **self._arguments_of(FedAvg))
        self._build(self.rule, self.fhat)
        # A fraction of 0 means nobody, though Flower 1.21 would sample the minimum.
        least = max(self.min_train_nodes, self.coordinator.config.min_clients)
        self.min_train_nodes = least if self.fraction_train else 0
        self.min_evaluate_nodes = self.min_evaluate_nodes if self.fraction_evaluate else 0
