"""Tells the operator of each round: in the log, in the ledger, and through `on_round`."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TypeAlias

from fedro_flwr._util.words import listed
from fedro_flwr.errors import UsageError
from fedro_flwr.server.config import Config
from fedro_flwr.server.metrics import Metrics
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.strategies.log import Warnings, describe, log, log_alerts, log_error, log_round
from fedro_flwr.strategies.storage import Storage

OnRound: TypeAlias = Callable[[RoundRecord], object]


class Reporter:
    def __init__(self, storage: Storage | None, on_round: OnRound | None) -> None:
        if on_round is not None and not callable(on_round):
            raise UsageError(f"on_round must be a function, not {on_round!r}")
        self._storage, self._on_round, self.warnings = storage, on_round, Warnings()
        self.record: RoundRecord | None = None  # The record of the latest round of training.
        self.evaluations: dict[str, Metrics] = {}  # Each site's metrics since the latest training.
        self.is_calling = False  # Whether `on_round` is running.

    def trained(self, config: Config, record: RoundRecord, alerted: Collection[str]) -> RoundRecord:
        """Complete a round's record, and log it. `alerted` are the sites that had alerts before."""
        nodes = {
            name: replace(node, evaluation=self.evaluations.get(name, {}))
            for name, node in record.nodes.items()
        }
        record = self.record = replace(record, time=time.time(), nodes=nodes)
        self.evaluations = {}
        if self._storage:
            self._storage.note("train", record)
        log_round(config.rule.name, record)
        log_alerts(record.round, record.alerts, alerted)
        if config.rule.rule.learns_trust and not config.shadow and len(record.used) == 2:
            self.warnings.once("two sites have no majority: a bad one is limited, but not found")
        if record.overruled:
            self.warnings.once(
                f"too few sites train {listed(record.overruled)} for {config.rule.name} to hear "
                "them, so that part of the model stays as it is; Trust lets it train"
            )
        return record

    def evaluated(self, record: RoundRecord) -> None:
        self.evaluations = {name: node.metrics for name, node in record.nodes.items()}
        if record.missing or record.rejected:
            log.warning("evaluation, round %d: %s", record.round, describe(record))
        if self._storage and (record.used or record.rejected or record.missing):
            self._storage.note("evaluate", record)

    def call_back(self, record: RoundRecord) -> None:
        self.is_calling = True
        try:
            if self._on_round is not None:
                self._on_round(record)
        except Exception as error:
            log_error("on_round", error)
        finally:
            self.is_calling = False
