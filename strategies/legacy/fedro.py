"""FedAvg with a robust rule in place of the weighted mean."""

from typing import Any

from flwr.common import Parameters
from flwr.server.strategy import FedAvg

from fedro_flwr.server.metrics import Metrics, Reports
from fedro_flwr.strategies.coordinator import Trained
from fedro_flwr.strategies.legacy import wire
from fedro_flwr.strategies.legacy.adapter import Adapter


class FedRo(Adapter, FedAvg):
    """The server update w + A({w_k - w}) for a robust rule A, with every reply checked first.

    Args:
        rule: A name such as "krum_nnm", the result of `make_rule`, or a function
            `(updates, fhat) -> update`.
        fhat: How many Byzantine clients to withstand among those sampled. "auto" replaces the
            rule by one that needs no such number.
        missing: "byzantine" counts clients that fail or time out against `fhat`. That is safe
            only where honest clients never drop out.
        on_round: Called with a `RoundRecord` after each round of training.
        validation_loss: For a rule that asks: the loss of a list of arrays on the server's data.
        seed: For rules that draw random numbers.
        **kwargs: FedAvg's. Minimum client counts are raised to what the rule needs.

    >>> FedRo("cwtm_nnm", fhat=5).min_fit_clients
    11
    """

    def _finish_fit(self, t: int, trained: Trained, results: Any) -> tuple[Parameters, Metrics]:
        metrics = wire.summarise(trained.reports, self.fit_metrics_aggregation_fn)
        return wire.to_parameters(trained.after), metrics

    def _finish_evaluate(
        self, t: int, loss: float, reports: Reports, results: Any
    ) -> tuple[float, Metrics]:
        return loss, wire.summarise(reports, self.evaluate_metrics_aggregation_fn)
