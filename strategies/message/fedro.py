"""FedAvg with a robust rule in place of the weighted mean."""

from flwr.app import MetricRecord
from flwr.serverapp.strategy import FedAvg

from fedro_flwr.server.metrics import Reports
from fedro_flwr.server.model import Tensors
from fedro_flwr.strategies.coordinator import Aggregated
from fedro_flwr.strategies.message import wire
from fedro_flwr.strategies.message.adapter import Adapter


class FedRo(Adapter, FedAvg):
    """`fedro_flwr.strategies.FedRo` for the Message API. `kwargs` are this API's FedAvg's.

    >>> FedRo("cwtm_nnm", fhat=5).min_train_nodes
    11
    """

    def _finish_train(
        self, aggregated: Aggregated, inbox: wire.Inbox
    ) -> tuple[Tensors, MetricRecord]:
        return aggregated.after, inbox.summarise(aggregated.reports, self.train_metrics_aggr_fn)

    def _finish_evaluate(self, t: int, reports: Reports, inbox: wire.Inbox) -> MetricRecord:
        return inbox.summarise(reports, self.evaluate_metrics_aggr_fn)
