"""Flower's calls, translated for the coordinator. `FedRo` and `Robust` share all of this."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import cycle, islice
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.server.strategy import FedAvg as LegacyFedAvg
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedro_flwr.server.metrics import Metrics, Reports
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.replies import Replies
from fedro_flwr.strategies import flower
from fedro_flwr.strategies.base import RobustStrategy
from fedro_flwr.strategies.coordinator import Aggregated
from fedro_flwr.strategies.log import log
from fedro_flwr.strategies.message import wire
from fedro_flwr.strategies.message.wire import Inbox
from fedro_flwr.strategies.metrics import summarise
from fedro_flwr.strategies.roster import Activity

_flowers_log = log.parent or log  # Flower's own logger, which allows several lines.


class Adapter(RobustStrategy, Strategy):
    _id_type, _pack, _unpack, _overwrite = int, wire.to_record, wire.to_tensors, wire.overwrite
    _other_api = LegacyFedAvg, "fedro_flwr.strategies"
    train_metrics_aggr_fn: Any
    evaluate_metrics_aggr_fn: Any
    _sent: Sequence[Message] = ()  # The messages sent. An error names its message only by id.

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Run Flower's loop. With `folder=`, go from the last round saved to `num_rounds`."""
        training, evaluating = train_config or ConfigRecord(), evaluate_config or ConfigRecord()
        with closing(self.coordinator) as ours:
            ours.check_app(flower.app_of(grid))
            saved = ours.saved_model(wire.to_tensors(initial_arrays))
            result = Result(wire.to_record(saved) if saved else initial_arrays)
            done = self.rounds_done if saved else 0
            ours.begin_run(done, num_rounds - done, timeout)
            ours.run.configs = {"train_config": training, "evaluate_config": evaluating}
            log.info("Starting %s strategy:", type(self).__name__)
            self.summary()

            def evaluate_on_server(t: int) -> None:
                if evaluate_fn and (metrics := evaluate_fn(t, result.arrays)) is not None:
                    result.evaluate_metrics_serverapp[t] = metrics
                    log.info("Global evaluation: %s", metrics)

            evaluate_on_server(done)
            if done < num_rounds:
                self._gather(grid, done, result.arrays, evaluating)
            t = done
            while (t := t + 1) <= num_rounds:
                log.info("[ROUND %d/%d]", t, num_rounds)
                self._begin_round(t, result.arrays)
                orders = self.configure_train(t, result.arrays, training, grid)
                arrays, metrics = self.aggregate_train(t, self._exchange(grid, "train", t, orders))
                result.arrays = arrays or result.arrays
                self._set_model(result.arrays)
                if metrics is not None:
                    result.train_metrics_clientapp[t] = metrics
                    log.info("Training: %s", metrics)
                t -= ours.run.rewound
                orders = self.configure_evaluate(t, result.arrays, evaluating, grid)
                metrics = self.aggregate_evaluate(t, self._exchange(grid, "evaluate", t, orders))
                if metrics is not None:
                    result.evaluate_metrics_clientapp[t] = metrics
                    log.info("Evaluation: %s", metrics)
                evaluate_on_server(t)
                ours.save_memory()
            ours.end_run()
        _flowers_log.info("Final results:\n\n%s", result)
        return result

    def summary(self) -> None:
        _flowers_log.info("\t├──> Robust rule: %s", self.coordinator.config)
        self._sampler.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        ours = self.coordinator
        if ours.run.last_round is None and (loop := flower.loop())[0]:  # in a wrapper's `start`
            ours.begin_run(0, *loop)
            self._gather(grid, server_round - 1, arrays, ConfigRecord())
        self._begin_round(server_round, arrays)
        nodes = self._wait(grid.get_node_ids)
        sampled = self._sampler.configure_train(
            server_round, arrays, config, self._only(grid, nodes)
        )
        orders = {wire.addressee(message): message for message in sampled}
        if len(alike := {id(each.content): each for each in orders.values()}) == 1:
            (order,) = alike.values()
            for node in ours.roster.spares(ours.config, orders, nodes):
                orders[node] = Message(order.content, int(node), order.metadata.message_type)
        return self._ask("train", server_round, orders)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        inbox, ours = self._inbox(replies), self.coordinator
        if not inbox.messages and not ours.roster.asked:
            ours.model.is_out = False  # Nobody was asked to train.
            return None, None
        aggregated = ours.aggregate(server_round, inbox.replies())
        model, metrics = ours.conclude(
            aggregated, lambda: self._finish_train(aggregated, inbox), self
        )
        return wire.to_record(model) if model else None, MetricRecord(metrics)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._set_model(arrays)
        if not (nodes := self.coordinator.roster.available(grid.get_node_ids)):
            return []
        sent = self._sampler.configure_evaluate(
            server_round, arrays, config, self._only(grid, nodes)
        )
        return self._ask("evaluate", server_round, {wire.addressee(each): each for each in sent})

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        inbox = self._inbox(replies)
        if not (evaluation := self.coordinator.evaluate(server_round, inbox.replies())):
            return None
        return MetricRecord(self._finish_evaluate(server_round, evaluation.reports, inbox))

    def _finish_train(self, aggregated: Aggregated, inbox: Inbox) -> tuple[Tensors | None, Metrics]:
        """The round's model and metrics, made from the robust aggregate."""
        pool = inbox.pool(self.train_metrics_aggr_fn)
        return aggregated.after, summarise(aggregated.reports, pool)

    def _finish_evaluate(self, t: int, reports: Reports, inbox: Inbox) -> Metrics:
        return summarise(reports, inbox.pool(self.evaluate_metrics_aggr_fn))

    def _gather(self, grid: Grid, t: int, arrays: ArrayRecord, config: ConfigRecord) -> None:
        """Wait for the sites and get their first losses, before a run begins after round t."""

        def first_losses() -> Replies:
            orders = self.configure_evaluate(t, arrays, config, grid)
            return self._inbox(self._exchange(grid, "evaluate", t, orders)).replies()

        self._wait(grid.get_node_ids, first=True)
        self._evaluate_start(t, first_losses)

    def _exchange(
        self, grid: Grid, activity: Activity, t: int, messages: Iterable[Message]
    ) -> list[Message]:
        """Send the messages, which a subclass may have changed, and return the replies."""
        roster, orders = self.coordinator.roster, {wire.addressee(x): x for x in messages}
        sent = self._ask(activity, t, dict.fromkeys(roster.resting) | orders)
        return wire.exchange(grid, sent, roster.timeout)

    def _ask(self, activity: Activity, t: int, orders: dict[str, Any]) -> Sequence[Message]:
        asked = self.coordinator.roster.ask(self.coordinator.config, activity, t, orders)
        self._sent = [orders[node] for node in asked if orders[node]]
        return self._sent

    def _inbox(self, messages: Iterable[Message]) -> Inbox:
        *_, core = flower.layers(self)
        arrays_key = getattr(core, "arrayrecord_key", "arrays")
        sent, self._sent = self._sent, ()
        return Inbox(
            [*messages], sent, arrays_key, getattr(core, "weighted_by_key", "num-examples")
        )

    def _only(self, grid: Grid, nodes: list[str]) -> Any:
        """The grid, with only these nodes. Flower would wait for ever for a minimum count, so the
        list repeats until it has that many. A node that is sampled twice is asked once.
        """
        ids = [*islice(cycle(map(int, nodes)), max(len(nodes), flower.awaited_nodes(self)))]
        return _Available(grid, ids)


class _Available:
    def __init__(self, grid: Grid, ids: list[int]) -> None:
        self._grid, self.get_node_ids = grid, ids.copy

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)
