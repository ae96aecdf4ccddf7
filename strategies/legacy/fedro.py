"""FedAvg with a robust rule in place of the weighted mean."""

from typing import Any

from flwr.server.strategy import FedAvg

from fedro_flwr.server.evaluation import Evaluation
from fedro_flwr.server.metrics import Metrics
from fedro_flwr.server.model import Tensors
from fedro_flwr.strategies.coordinator import Aggregated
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
        names: The sites' names, as a dict from node ids or a function of one.
        weights: How much each site counts: a dict from names, a function of one, or "declared"
            for the sizes that clients report, which are capped.
        apart: Arrays, by name, pattern or index, that are each aggregated on their own.
        folder: Where to keep the ledger and the state. The next start goes on from there.
        server_update: For "fltrust": from the round and a list of arrays, to those arrays after
            training on the server's data.
        **kwargs: FedAvg's. Minimum client counts are raised to what the rule needs.

    >>> FedRo("cwtm_nnm", fhat=5).min_fit_clients
    11
    """

    def _finish_fit(self, aggregated: Aggregated, results: Any) -> tuple[Tensors, Metrics]:
        return aggregated.after, wire.summarise(aggregated.reports, self.fit_metrics_aggregation_fn)

    def _finish_evaluate(
        self, t: int, evaluation: Evaluation, results: Any
    ) -> tuple[float, Metrics]:
        loss, reports = evaluation
        return loss, wire.summarise(reports, self.evaluate_metrics_aggregation_fn)
