"""FedAvg with a robust rule in place of the weighted mean."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from flwr.common import MetricsAggregationFn, NDArrays, Parameters, Scalar
from flwr.server.strategy import FedAvg

from fedro_flwr.aggregators.registry import RuleLike
from fedro_flwr.server.config import Fhat
from fedro_flwr.server.metrics import Metrics
from fedro_flwr.strategies.legacy.adapter import Adapter
from fedro_flwr.strategies.legacy.wire import to_tensors


@dataclass(eq=False, repr=False)
class FedRo(Adapter, FedAvg):
    """FedAvg with a robust rule in place of the mean. Every reply is checked first.

    It also takes all of FedAvg's arguments.

    Args:
        rule: A name such as "krum_nnm", the result of `make_rule`, or a function `(updates, fhat)
            -> update`.
        fhat: How many Byzantine clients to withstand, among those sampled in a round. Some rules,
            such as "trust", need none. You may assign it between rounds.
        missing: With "byzantine", clients that fail or time out count against `fhat`. That is safe
            only where honest clients never drop out.
        on_round: Called with a `RoundRecord` after each round of training. An exception in it is
            logged, and the run goes on.
        validation_loss: From a list of NumPy arrays to that model's loss on the server's data. It
            is for "fedgreed" and your own rule's `context.loss`. Under "trust", it checks each
            round in place of the sites.
        server_update: For "fltrust": from the round's number and a list of arrays, to those arrays
            after training on the server's data. If it fails, the round is skipped.
        seed: For rules that draw random numbers. Without one, bucketing takes 0, and "trust" and
            "flame" draw a secret of their own.
        names: The sites' names, as a dict from node ids or a function of one.
        weights: How much each site counts: a dict from names, a function of one, "equal", or
            "declared" for the sizes that clients report, which are capped. The default is
            "declared" for "trust", and "equal" for other rules.
        apart: Arrays that go to the rule each by itself, by name, pattern or index.
        folder: Where to save every round. The next start goes on from there.
        keep: How many rounds the folder holds for `rollback`, besides the starting model and
            the rounds before alerts.
        shadow: FedAvg trains, unprotected, and the record says what the rule would have done.
        alerts: False saves measuring the replies. It has no effect beside `on_round` or `folder`.
        only_named: Leave out every node that `names` does not know.
        loss_key: For "trust": which of the sites' evaluation metrics is their loss. It is needed
            only where no single name holds "loss".

    Examples:
        >>> FedRo("cwtm_nnm", fhat=5).min_fit_clients
        11
    """

    rule: RuleLike = "cwtm"
    fhat: Fhat = None
    _: KW_ONLY
    fraction_fit: float = 1.0
    fraction_evaluate: float = 1.0
    min_fit_clients: int = 2
    min_evaluate_clients: int = 2
    min_available_clients: int = 2
    evaluate_fn: Callable[[int, NDArrays, Metrics], tuple[float, Metrics] | None] | None = None
    on_fit_config_fn: Callable[[int], dict[str, Scalar]] | None = None
    on_evaluate_config_fn: Callable[[int], dict[str, Scalar]] | None = None
    accept_failures: bool = True
    initial_parameters: Parameters | None = None
    fit_metrics_aggregation_fn: MetricsAggregationFn | None = None
    evaluate_metrics_aggregation_fn: MetricsAggregationFn | None = None
    inplace: bool = True

    def __post_init__(self) -> None:
        FedAvg.__init__(self, **self._arguments_of(FedAvg))
        self._build(self.rule, self.fhat)
        if self.fraction_fit or self.min_fit_clients:
            self.min_fit_clients = max(self.min_fit_clients, self.coordinator.config.min_clients)
        if self.initial_parameters and not self.coordinator.state.model:
            self.coordinator.set_model(to_tensors(self.initial_parameters))
