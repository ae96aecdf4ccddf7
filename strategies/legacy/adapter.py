"""Flower's calls, translated for the coordinator. `FedRo` and `Robust` share all of this."""

from typing import Any, NoReturn

from flwr.common import EvaluateIns, FitIns, Parameters
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.server import evaluate_clients
from flwr.server.strategy import Strategy
from flwr.serverapp.strategy import FedAvg as MessageFedAvg

from fedro_flwr.server.evaluation import Evaluation
from fedro_flwr.server.metrics import Metrics
from fedro_flwr.server.model import Tensors, encode_model
from fedro_flwr.server.replies import Replies
from fedro_flwr.strategies import flower
from fedro_flwr.strategies.base import RobustStrategy
from fedro_flwr.strategies.coordinator import Aggregated
from fedro_flwr.strategies.legacy import clients, wire
from fedro_flwr.strategies.metrics import summarise
from fedro_flwr.strategies.roster import Activity


class Adapter(RobustStrategy, Strategy):
    _id_type, _pack, _unpack, _overwrite = str, wire.to_parameters, wire.to_tensors, wire.overwrite
    _other_api = MessageFedAvg, "fedro_flwr.strategies.message"
    fit_metrics_aggregation_fn: Any
    evaluate_metrics_aggregation_fn: Any
    _offset = 0  # The rounds that were done before Flower's loop began to count from 1.

    @property
    def start(self) -> NoReturn:
        raise AttributeError(f"start is for the Message API; import from {self._other_api[1]}")

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        flower.check_callers(self, self.shadow)
        given = self._sampler.initialize_parameters(client_manager)
        saved = self.coordinator.saved_model(wire.to_tensors(given) if given else None)
        self._offset = self.rounds_done if saved else 0
        self._begin_run(client_manager, needs_clients=not (saved or given))
        model = saved or (given and wire.to_tensors(given))
        model = model or clients.starting_model(self.coordinator, client_manager)
        self.coordinator.set_model(model)
        return wire.to_parameters(model)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        t, ours = server_round + self._offset, self.coordinator
        # No run has begun yet if a subclass overrides `initialize_parameters`.
        if ours.run.last_round is None and server_round == 1:
            self._begin_run(client_manager, needs_clients=False)
        if ours.run.last_round and server_round == 1:
            self._evaluate_start(t - 1, lambda: self._first_losses(parameters, client_manager))
        self._begin_round(t, parameters)
        nodes = self._wait(client_manager.all)
        available = clients.Available(client_manager, nodes)
        orders = {str(x[0].cid): x for x in self._sampler.configure_fit(t, parameters, available)}
        if len(alike := {id(order): order for _, order in orders.values()}) == 1:
            spares = ours.roster.spares(ours.config, orders, nodes)
            orders |= {k: (available.all()[k], *alike.values()) for k in spares}
        return self._ask("train", t, orders)

    def aggregate_fit(
        self, server_round: int, results: wire.FitResults, failures: wire.FitFailures
    ) -> tuple[Parameters | None, Metrics]:
        flower.check_callers(self, self.shadow)
        ours = self.coordinator
        aggregated = ours.aggregate(server_round + self._offset, wire.replies(results, failures))
        model, metrics = ours.conclude(
            aggregated, lambda: self._finish_fit(aggregated, results), self
        )
        self._offset -= ours.run.rewound  # Flower's loop counts on, and so ends earlier.
        ours.run.last_round = ours.run.last_round and ours.run.last_round - ours.run.rewound
        return wire.to_parameters(model) if model else None, metrics

    def evaluate(self, server_round: int, parameters: Parameters) -> tuple[float, Metrics] | None:
        self._set_model(parameters)
        return self._sampler.evaluate(server_round + self._offset, parameters)

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        t, ours = server_round + self._offset, self.coordinator
        self._set_model(parameters)
        available = clients.Available(client_manager, ours.roster.available(client_manager.all))
        sampled = self._sampler.configure_evaluate(t, parameters, available)
        orders = self._ask("evaluate", t, {str(x[0].cid): x for x in sampled or ()})
        if not orders:
            ours.settle()
            if t == ours.run.last_round:
                ours.end_run()
        return orders

    def aggregate_evaluate(
        self, server_round: int, results: wire.EvaluateResults, failures: wire.EvaluateFailures
    ) -> tuple[float | None, Metrics]:
        t, ours = server_round + self._offset, self.coordinator
        before = ours.state.check.undone
        evaluation = ours.evaluate(t, wire.replies(results, failures))
        if ours.state.check.undone > before:  # `evaluate_fn` may have saved the refused model.
            self.evaluate(server_round, wire.to_parameters(encode_model(ours.state.model)))
        if t == ours.run.last_round:
            ours.end_run()
        if not evaluation:
            return None, {}
        loss, metrics = self._finish_evaluate(t, evaluation, results)
        return loss, evaluation.losses.with_medians(metrics)

    def _first_losses(self, parameters: Parameters, manager: ClientManager) -> Replies:
        orders = self.configure_evaluate(0, parameters, manager)
        timeout = self.coordinator.roster.timeout
        return wire.replies(*evaluate_clients(orders, None, timeout, group_id=0))

    def _finish_fit(self, aggregated: Aggregated, results: Any) -> tuple[Tensors | None, Metrics]:
        """The round's model and metrics, made from the robust aggregate."""
        pool = wire.pool(self.fit_metrics_aggregation_fn)
        return aggregated.after, summarise(aggregated.reports, pool)

    def _finish_evaluate(self, t: int, evaluation: Evaluation, results: Any) -> tuple[Any, Metrics]:
        losses, reports = evaluation
        pool = wire.pool(self.evaluate_metrics_aggregation_fn)
        return losses.means["loss"], summarise(reports, pool)

    def _begin_run(self, manager: ClientManager, needs_clients: bool) -> None:
        rounds, timeout = flower.loop()
        self.coordinator.begin_run(self._offset, rounds, timeout)
        if has_work := needs_clients or (rounds or 0) > 0:
            self._wait(manager.all, first=True)
        grids = (getattr(client, "grid", None) for client in manager.all().values())
        self.coordinator.check_app(flower.app_of(next(grids, None)))
        if rounds is not None and not has_work:
            self.coordinator.close()

    def _ask(self, activity: Activity, t: int, orders: dict[str, Any]) -> list[Any]:
        roster = self.coordinator.roster
        asked = map(orders.__getitem__, roster.ask(self.coordinator.config, activity, t, orders))
        return [(clients.Watched(client, roster.timeout), order) for client, order in asked]
