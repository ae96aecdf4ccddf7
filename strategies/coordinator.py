"""Holds a server's state between Flower's calls, under either of Flower's APIs.

It plays each round with the pure `step`. Its parts log, store, and call the operator's code.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

from fedro_flwr._util.words import count
from fedro_flwr.errors import TrainingStopped, UsageError, whole
from fedro_flwr.server import conventions, special
from fedro_flwr.server.budget import MOST_SKIPPED, NoSafeResult
from fedro_flwr.server.check import MOST_UNDONE, Losses, losses_in
from fedro_flwr.server.config import Config
from fedro_flwr.server.evaluation import Evaluation, evaluate
from fedro_flwr.server.inner import as_the_models, clippable
from fedro_flwr.server.metrics import Configs, Metrics, Reports
from fedro_flwr.server.model import Arrays, ServerModel, Tensors, decode_model, encode_model
from fedro_flwr.server.record import RoundRecord, counts, skipped
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.start import consensus
from fedro_flwr.server.state import State, check_rule_state
from fedro_flwr.server.verdict import WayBack
from fedro_flwr.store.deployment import DeploymentFolder, Saved, rescue
from fedro_flwr.store.site_files import VOUCHED
from fedro_flwr.strategies.held import HeldModel, PutBack
from fedro_flwr.strategies.log import describe, log, log_alerts
from fedro_flwr.strategies.memory import snapshot
from fedro_flwr.strategies.referee import Referee
from fedro_flwr.strategies.reporter import OnRound, Reporter
from fedro_flwr.strategies.roster import TIMEOUT, Roster
from fedro_flwr.strategies.site_lists import Bans, SiteList
from fedro_flwr.strategies.sites import Sites
from fedro_flwr.strategies.storage import Storage


class Aggregated(NamedTuple):
    """A round that has been played, but is not yet the server's state."""

    record: RoundRecord
    state: State
    before: Arrays
    after: Tensors  # The rule's result. It is empty if the round is skipped.
    reports: Reports
    replies: list[Reply]  # The replies that were used.
    is_difference: bool  # Whether the replies held updates, so that `after` does too.

    def for_inner(self, private: bool) -> list[tuple[str, Tensors, Any, Metrics, Configs]]:
        """What a wrapped strategy gets, as nodes with their models, examples, metrics and configs:
        the aggregate as if one had sent it, or in shadow mode the replies themselves.
        """
        reports, used = self.reports, self.record.used
        sent: list[Any] = [
            (used[0], self.after, 1, dict(reports.medians), reports.agreed_configs())
        ]
        if self.record.shadow:
            models = (as_the_models(self.before, reply.arrays) for reply in self.replies)
            sent = [
                *zip(used, models, reports.examples, reports.filled(), reports.configs, strict=True)
            ]
        if private:
            sent = [(node, clippable(self.before, x), *rest) for node, x, *rest in sent]
        return sent


@dataclass
class Run:
    """How far the present call of Flower's loop has come."""

    last_round: int | None = None  # None unless a loop has said where it ends.
    trained: int = 0  # The rounds that have changed the model.
    skipped: int = 0  # The latest rounds in a row that were skipped.
    rewound: int = 0  # By how many rounds `on_round` has just rolled back.
    # The ConfigRecords that `start` was given, which a strategy may change in place.
    configs: dict[str, Any] = field(default_factory=dict)


class Coordinator:
    def __init__(
        self,
        config: Config,
        sites: Sites,
        folder: DeploymentFolder | None,
        on_round: OnRound | None,
    ) -> None:
        self.config, self.state = config, State(model={})
        self.roster = Roster(sites, Bans(sites, folder))
        self.vouched = SiteList(VOUCHED, sites, folder)
        self.storage = Storage(folder, config, sites, self.roster.bans) if folder else None
        self.reporter = Reporter(self.storage, on_round)
        self.model, self.referee, self.run = HeldModel(), Referee(), Run()
        if config.shadow:
            log.warning("shadow mode: the model is NOT protected; %s only watches", config)
        self.open()

    # The folder.

    def open(self) -> None:
        """Take the folder, unless it is held already, and go on from its latest round."""
        if self.storage and not self.storage.folder.is_open and (saved := self.storage.open()):
            self._adopt(saved)

    def close(self) -> None:
        self.run.last_round, self.model.is_out = None, False
        if self.storage:
            self.storage.folder.close()

    def rollback(self, t: int, why: str | None = None) -> None:
        if not self.storage:
            raise UsageError("rollback needs the rounds that a strategy saves with folder=")
        is_running = self.run.last_round is not None and not self.reporter.is_calling
        if self.model.is_out or is_running:
            raise UsageError("call rollback while the server is stopped, or from on_round")
        self.open()
        last, t = self.state, whole("the round", t)
        self._adopt(self.storage.rollback(t, last, self.config.fhat, why))
        self.run.rewound += last.round - t
        log_alerts(t, self.state.alerts, last.alerts)
        self.roster.end_rests()
        self.reporter.evaluations = {}

    def vouch(self, site: str | int, vouched: bool, why: str | None) -> None:
        if not (rule := self.config.rule).keeps_history:
            raise UsageError(f"only Trust can be told whom to trust, and not {rule.name}")
        self.vouched.set(site, vouched, why)

    def _adopt(self, saved: Saved) -> None:
        self.state = State.from_tree(saved.server)
        self.config = replace(self.config, fhat=saved.fhat)
        self.referee.forget()
        self.model.forget()

    def save_memory(self) -> None:
        """Save the round again if a strategy has changed since, as it may while it evaluates."""
        is_saved = self.run.trained and not self.run.skipped
        if is_saved and self.storage and self.storage.memory_has_changed:
            self._save()

    def _save(self) -> None:
        if self.storage and self.storage.folder.is_open and not self.referee.may_object(self.state):
            self.storage.save(self.state, self.config.fhat)

    def _save_start(self, model: Arrays) -> None:
        """Save round 0 once the sites have trained from it, so that a wrong model binds nobody."""
        if self.storage and self.storage.folder.round is None and not self.run.trained:
            self.storage.save(replace(self.state, model=model, round=0), self.config.fhat)

    def _save_again(self) -> str | None:
        """If the latest round is not in the folder, try again. Returns what still prevents it."""
        if self.storage and self.storage.problem:
            self._save()
        return self.storage.problem if self.storage else None

    # A run.

    def check_app(self, app: str | None) -> None:
        self.open()
        try:
            if self.storage:
                self.storage.check_app(app)
        except UsageError:
            self.close()
            raise

    def saved_model(self, given: Tensors | None) -> Tensors | None:
        """The model that a run begins with in place of the `given` one, if the folder has any."""
        self.open()
        self.model.is_out = False
        if not self.storage or (self.storage.folder.round is None and not self.state.round):
            return None
        saved = encode_model(self.state.model)
        if given and given != saved:
            self.storage.check_model(self.state.model, given)
            log.warning(
                "the given model is left aside for that of round %d in %s; to start from it, "
                "give the strategy another folder",
                self.state.round,
                self.storage.folder.path,
            )
        return saved

    def begin_run(self, done: int, rounds: int | None, timeout: float | None) -> None:
        self.roster.bans.check_traceable()
        self.run = Run(last_round=None if rounds is None else done + rounds)
        self.roster.timeout = timeout or TIMEOUT
        if done and rounds is not None and rounds < 1:
            log.warning("no round is left to play: the folder holds %d already", done)

    def end_run(self) -> None:
        """A run whose last round could not be saved must not pass for one that ended well."""
        self.settle()
        self.save_memory()
        if problem := self._save_again():
            self.stop(f"round {self.state.round} was trained, but is not saved: {problem}")
        self.close()

    def stop(self, cause: str) -> NoReturn:
        """End the run with an error, and lose no training."""
        self.settle()
        if self.run.trained and (not self.storage or self._save_again()):
            with suppress(OSError):
                cause += f". The model so far is saved in {rescue(self.state.model)}"
        self.close()
        raise TrainingStopped(cause) from None

    def _stop_if_skipped_too_often(self, record: RoundRecord) -> None:
        run = self.run
        never_trained = record.round == run.last_round and not run.trained
        if run.last_round and (run.skipped >= MOST_SKIPPED or never_trained):
            rounds = count(run.skipped, "round")
            self.stop(f"no training in {rounds}; round {record.round} was {describe(record)}")

    def _stop_if_undone_too_often(self) -> None:
        if self.run.last_round and (check := self.state.check).undone >= MOST_UNDONE:
            self.stop(f"{check.undone} rounds in a row were undone, the last since {check.reason}")

    # A round.

    def set_model(self, tensors: Tensors, put_back: PutBack | None = None) -> None:
        """Flower hands the model to the methods that configure, but not to those that aggregate."""
        if not self.model.is_new(tensors, put_back):
            return
        is_first = not self.model.tensors
        # A wrong name in `apart` is refused before the model is taken.
        special.chosen(ServerModel(decode_model(tensors)), self.config.apart)
        self.state = replace(self.state, model=self.model.hold(tensors))
        if is_first:
            check_rule_state(self.config, self.state)
        elif self.run.trained:  # A subclass has changed the round's result.
            self.model.may_get_differences = True
            self._validate_and_save()

    def check_is_new(self, t: int) -> None:
        self.open()
        if self.storage and t <= self.state.round:
            raise UsageError(
                f"round {t} would overwrite the {self.state.round} rounds in "
                f"{self.storage.folder.path}; to go on from them, let the loop begin with "
                "initialize_parameters or start"
            )

    def begin_round(self) -> None:
        self.settle()
        self.save_memory()
        self.model.is_out, self.run.rewound = True, 0

    def aggregate(self, t: int, replies: Replies) -> Aggregated:
        """Play round t. `conclude` must follow."""
        self.check_is_new(t)
        replies, self.model.is_out = self.roster.identified("train", t, replies), False
        model = self._model_for(t, replies)
        is_difference = self.model.may_get_differences and conventions.are_differences(
            model, replies
        )
        models = conventions.as_models(model, replies) if is_difference else replies
        if self.config.rule.keeps_history:
            self.vouched.refresh()
            self.config = replace(self.config, vouched=self.vouched.resolved)
        self.referee.warn_if_idle(self.config, self.state)
        state, record = step(self.config, replace(self.state, model=model, round=t - 1), models)
        if earlier := self.referee.after_nan(self.config, self.state, record):
            self._go_back(earlier)
            state = replace(self.state, round=t, check=earlier.check._replace(reason=None))
            record = skipped(record, "they trained from a broken model")
            record = replace(record, undone=earlier.check.reason, alerts=dict(earlier.alerts))
        elif not record.kept:
            self.referee.forget()  # This frees the model before last, before the next is encoded.
        for name in state.apart.keys() - self.state.apart.keys():
            log.info("array %r is aggregated on its own from now on", name)
        used = [*map(replies.by_node.__getitem__, record.used)]
        result = conventions.shifted(state.model, model, -1) if is_difference else state.model
        after, reports = {} if record.kept else encode_model(result), Reports.of_replies(used)
        return Aggregated(
            record, replace(state, model={}), model, after, reports, used, is_difference
        )

    def _model_for(self, t: int, replies: Replies) -> Arrays:
        """The model that the replies are held to. Only a run's first replies have a say in it."""
        # A caller who aggregates without having configured a round has shown us no model.
        model = self.state.model or consensus(self.config, replies)
        if self.run.trained or t > MOST_SKIPPED:
            return model
        shared = conventions.shared_part(self.config, model, replies)
        if lost := len(model) - len(shared):
            log.warning("the clients keep %s to themselves, as under FedBN", count(lost, "array"))
        return shared

    def conclude(
        self,
        aggregated: Aggregated,
        finish: Callable[[], tuple[Tensors | None, Metrics]],
        strategy: object,
    ) -> tuple[Tensors | None, Metrics]:
        """Make the model that `finish` returns the server's, and store and announce the round."""
        record, model, metrics = aggregated.record, None, Metrics()
        is_checked = self.config.rule.rule.learns_trust and not self.config.shadow
        restore = snapshot(strategy) if is_checked else None
        try:
            if not record.kept:
                self._save_start(aggregated.before)
                model, metrics = finish()
                if not model:
                    raise NoSafeResult("the inner strategy returned no model")
        except NoSafeResult as why:
            record = skipped(record, str(why))
        record = self.reporter.trained(self.config, record, alerted=self.state.alerts)
        if model:
            self.state = replace(aggregated.state, model=self.model.hold(model))
            self.run.trained, self.run.skipped = self.run.trained + 1, 0
            if restore:
                self.referee.begin(WayBack(aggregated.before, self.state.check), restore)
            if not aggregated.is_difference:
                self._validate_and_save()
            elif self.storage:  # A difference is saved once it has been added to the model.
                self.storage.expect_save()
            model = self.model.tensors
        else:  # A skipped round is not saved, so a restart plays it again.
            self.state = self.state.without_result(aggregated.state)
            self.run.skipped += 1
        self.run.rewound = 0
        self.reporter.call_back(record)
        if self.run.rewound:
            model = self.model.tensors = encode_model(self.state.model)
        self._stop_if_skipped_too_often(record)
        self._stop_if_undone_too_often()
        return model, metrics | counts(record)

    def evaluate(self, t: int, replies: Replies) -> Evaluation | None:
        replies = self.roster.identified("evaluate", t, replies)
        evaluation, record = evaluate(self.config, t, replies)
        if self.config.asks_for_losses:
            record = replace(record, undone=self._judge(losses_in(replies, self.config.loss_key)))
        self.reporter.evaluated(record)
        self._stop_if_undone_too_often()
        return evaluation

    # Whether a round stands.

    def settle(self) -> None:
        """A round that nobody has evaluated stands."""
        if self.referee.is_waiting:
            self._judge(Losses({}, 0))

    def _validate_and_save(self) -> None:
        losses = self.referee.validation(self.config, self.state)
        if losses and (why := self._judge(losses)) and self.storage and self.reporter.record:
            self.storage.note("evaluate", replace(self.reporter.record, nodes={}, undone=why))
        self._save()

    def _judge(self, losses: Losses) -> str | None:
        """Undo the latest round if these losses object to it, and say why."""
        was_unsaved = self.referee.may_object(self.state)
        self.state = self.referee.judged(self.config, self.state, losses)
        if self.state.check.undone:
            self._go_back(self.state)
            return self.state.check.reason
        if was_unsaved:
            self._save()
        return None

    def _go_back(self, earlier: State) -> None:
        self.state = replace(earlier, model=self.model.go_back(earlier.model))
        self._save()
