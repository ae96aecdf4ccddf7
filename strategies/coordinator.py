"""Holds a server's state between Flower's calls, and does what the pure round may not: it logs,
stores, and calls the operator's callbacks. It is the same under both of Flower's APIs.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, TypeAlias

from fedro_flwr._util import trees
from fedro_flwr._util.trees import Tree
from fedro_flwr._util.words import count, listed
from fedro_flwr.errors import TrainingStopped, UsageError, whole
from fedro_flwr.server import conventions, special
from fedro_flwr.server.budget import MOST_SKIPPED, NoSafeResult
from fedro_flwr.server.check import MOST_UNDONE, Losses, Objection, losses_in
from fedro_flwr.server.config import Config
from fedro_flwr.server.evaluation import Evaluation, evaluate
from fedro_flwr.server.inner import as_the_models, clippable
from fedro_flwr.server.metrics import Configs, Metrics, Reports, within_limits
from fedro_flwr.server.model import Arrays, ServerModel, Tensors, decode_model, encode_model
from fedro_flwr.server.record import RoundRecord, counts, skipped
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.start import consensus
from fedro_flwr.server.state import State, check_rule_state
from fedro_flwr.store import history
from fedro_flwr.store.deployment import DeploymentFolder, Saved, rescue
from fedro_flwr.strategies.bans import Bans
from fedro_flwr.strategies.log import Warnings, describe, log, log_alerts, log_error, log_round
from fedro_flwr.strategies.memory import Memory, snapshot
from fedro_flwr.strategies.referee import PutBack, Referee
from fedro_flwr.strategies.roster import TIMEOUT, Activity, Connected, Roster
from fedro_flwr.strategies.sites import Sites
from fedro_flwr.strategies.storage import Storage

OnRound: TypeAlias = Callable[[RoundRecord], object]


class Aggregated(NamedTuple):
    """A round that has been played, but is not yet the server's state."""

    record: RoundRecord
    state: State
    before: Arrays
    after: Tensors  # empty if the round is skipped
    reports: Reports
    replies: list[Reply]  # those that were used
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


class Coordinator:
    def __init__(
        self,
        config: Config,
        sites: Sites,
        folder: DeploymentFolder | None,
        on_round: OnRound | None,
    ) -> None:
        if on_round is not None and not callable(on_round):
            raise UsageError(f"on_round must be a function, not {on_round!r}")
        self.config, self._sites, self._on_round = config, sites, on_round
        self._folder, self._storage = folder, folder and Storage(folder, sites)
        self._fhat_given, self._other_rules = config.fhat, dict[str, Tree]()
        self.bans = Bans(sites, self._folder)
        self.roster = Roster(sites, self.bans)
        self.state = State(model={})
        self.record: RoundRecord | None = None  # of the latest round
        self.last_round: int | None = None  # of the present run, if a loop has said which it is
        self._trained = self._skipped = 0  # in the present run; and in a row
        self._tensors: Tensors = {}  # the model, as Flower holds it
        self._put_back: PutBack | None = None  # Overwrites it there.
        self._awaits_aggregate, self.warnings = False, Warnings()
        self.referee = Referee(self.warnings)
        # Only code of the user's own can add a difference to the model.
        self.may_get_differences = False
        self._memory: Memory | None = None
        self._inner: Tree = None  # that memory as the folder had it, until it is restored
        self._saved_memory: int | None = None  # Its checksum when it was last saved.
        self._evaluations: dict[str, Metrics] = {}  # by site, from the latest round
        self._announcing = False  # while on_round runs
        self.rewound = 0  # by how many rounds that has just gone back
        if config.shadow:
            log.warning("shadow mode: the model is NOT protected; %s only watches", config)
        self.open()

    # A run.

    def open(self) -> None:
        """Take the folder, unless we hold it, and go on from what it has."""
        if not self._storage or self._storage.folder.is_open:
            return
        self._storage.folder.open()
        try:
            self._restore(self._storage)
        except UsageError:
            self._storage.folder.close()
            raise

    def _restore(self, storage: Storage) -> None:
        if saved := storage.load():
            self._adopt(saved := saved.under(self.config.rule.name, self._fhat_given))
            storage.complete(saved)
            log.info("going on after round %d, from %s", self.state.round, storage.folder.path)
        else:
            log.info("every round is saved in %s", storage.folder.path)
        self.bans.refresh(strict=True)
        storage.rename(self.bans)

    def check_app(self, app: str | None) -> None:
        self.open()
        try:
            if self._storage:
                self._storage.check_app(app)
        except UsageError:
            self.close()
            raise

    def _adopt(self, saved: Saved) -> None:
        self.state = State.from_tree(saved.server)
        self.config = replace(self.config, fhat=saved.fhat)
        self.referee.forget()
        self._tensors, self._inner, self._other_rules = {}, saved.inner, saved.other_rules
        self.bans.banned, self.bans.listed = {*saved.banned}, {*saved.listed}

    @property
    def _alerts(self) -> dict[str, str]:
        return self.state.watch["alerts"] if self.state.watch else {}

    @property
    def saved_rounds(self) -> list[int]:
        return history.saved_rounds(self._folder.path) if self._folder else []

    def rollback(self, t: int) -> None:
        if not (self._folder and self._storage):
            raise UsageError("rollback needs the rounds that a strategy saves with folder=")
        if self._awaits_aggregate or (self.last_round is not None and not self._announcing):
            raise UsageError("call rollback while the server is stopped, or from on_round")
        self.open()
        self.bans.refresh()
        if not (saved := self._folder.load(t := whole("the round", t))):
            rounds = listed([*map(str, self.saved_rounds)], 30) or "none"
            raise UsageError(f"round {t} is not saved; those that are: {rounds}")
        saved = saved.under(self.config.rule.name, self._fhat_given)._replace(
            fhat=self.config.fhat,
            banned=sorted(self.bans.banned),
            listed=sorted(self.bans.listed),
            rollback={"round": t, "time": time.time(), "last": self.state.round},
        )
        self._folder.save(saved)
        self._storage.complete(saved)
        log.warning("rolled back from round %d to round %d", self.state.round, t)
        self.rewound += self.state.round - t
        alerted = self._alerts
        self._adopt(saved)
        log_alerts(t, self._alerts, alerted)
        self.roster.end_rests()
        self._evaluations = {}
        self._restore_inner()

    def vouch(self, site: str | int, vouched: bool) -> None:
        if not self.config.rule.keeps_history:
            raise UsageError(
                f"only Trust can be told whom to trust, and not {self.config.rule.name}"
            )
        was_closed = self._folder and not self._folder.is_open
        self.open()
        try:
            self._sites.vouch(site, vouched)
            if self._storage:
                self._storage.write_about()
        finally:
            if was_closed:
                self.close()

    def end_run(self) -> None:
        """A run whose last round could not be saved must not pass for one that ended well."""
        self.settle()
        self.save_memory()
        if problem := self._save_again():
            self._stop(f"round {self.state.round} was trained, but is not saved: {problem}")
        self.close()

    def _save_again(self) -> str | None:
        """If the latest round is not in the folder, try again. Returns what still prevents it."""
        if self._storage and self._storage.problem:
            self._save()
        return self._storage.problem if self._storage else None

    def close(self) -> None:
        self.last_round, self._awaits_aggregate = None, False
        if self._folder:
            self._folder.close()

    def saved_model(self, given: Tensors | None) -> Tensors | None:
        """As a run begins: the folder's model, if it has one."""
        self.open()
        self._awaits_aggregate = False
        if not (self._folder and self.state.round):
            return None
        path, saved = self._folder.path, encode_model(self.state.model)
        if given and not _is_part_of(saved, given):
            self.close()
            raise UsageError(
                f"{path} holds a model with other arrays than the starting model's; give the "
                "strategy another folder"
            )
        if given and given != saved:
            log.warning(
                "the given model is left aside for that of round %d in %s; to start from it, "
                "give the strategy another folder",
                self.state.round,
                path,
            )
        return saved

    def begin_run(self, done: int, rounds: int | None, timeout: float | None) -> None:
        self.bans.check_traceable()
        self.last_round = None if rounds is None else done + rounds
        self.roster.timeout, self._trained, self._skipped = timeout or TIMEOUT, 0, 0
        if done and rounds is not None and rounds < 1:
            log.warning("no round is left to play: the folder holds %d already", done)

    def follow(self, memory: Callable[[], Memory]) -> None:
        """From now on the folder also keeps the memory of the strategies around the rule."""
        if self._folder:
            self._memory = self._memory or memory()
            self._restore_inner()

    def _restore_inner(self) -> None:
        if self._memory and self._inner is not None:
            self._memory.restore(self._inner)
            self._inner = None

    def wait(self, connected: Connected, needed: int, awaited: int | None) -> list[str]:
        """The nodes that are available. Before a run's first round, give `awaited`."""
        try:
            if awaited is not None:
                self.roster.gather(self.config, connected, needed, awaited)
            return self.roster.wait(self.config, connected, needed)
        except TrainingStopped as error:
            self._stop(str(error))

    def _stop(self, cause: str) -> NoReturn:
        self.settle()
        if self._trained and (not self._folder or self._save_again()):
            with suppress(OSError):
                cause += f". The model so far is saved in {rescue(self.state.model)}"
        self.close()
        raise TrainingStopped(cause) from None

    # A round.

    def set_model(self, tensors: Tensors, put_back: PutBack | None = None) -> None:
        """Flower hands the model to the methods that configure, but not to those that aggregate."""
        self._put_back = put_back
        if tensors == self._tensors:
            return
        if put_back and tensors == self.referee.refused:  # A loop of the user's has kept a copy.
            put_back(self._tensors)
            return
        if self._awaits_aggregate:
            raise UsageError(
                "the model has changed without the rule, so nothing protects it. An aggregate "
                "method must call super(), and a strategy of Flower's goes inside Robust"
            )
        self.state = replace(self.state, model=decode_model(tensors))
        special.chosen(ServerModel(self.state.model), self.config.apart)  # a slip shows at once
        is_first, self._tensors = not self._tensors, tensors
        if is_first:
            check_rule_state(self.config, self.state)
        elif self._trained:  # a subclass has had the last word
            self.may_get_differences = True
            self._validate()
            self._save()

    def begin_round(self) -> None:
        self.settle()
        self.save_memory()
        self._awaits_aggregate, self.rewound = True, 0

    def pass_round(self) -> None:
        """Nobody was asked to train."""
        self._awaits_aggregate = False

    def aggregate(self, t: int, replies: Replies) -> Aggregated:
        """Play round t. `conclude` must follow."""
        self.check_is_new(t)
        replies, self._awaits_aggregate = self._identified("train", t, replies), False
        # A caller who aggregates without having configured a round has shown us no model.
        model = self.state.model or consensus(self.config, replies)
        if not self._trained and t <= MOST_SKIPPED:  # Later, no reply can change the layout.
            whole_model, model = model, conventions.shared_part(self.config, model, replies)
            if lost := len(whole_model) - len(model):
                log.warning(
                    "the clients keep %s to themselves, as under FedBN", count(lost, "array")
                )
        is_difference = self.may_get_differences and conventions.are_differences(model, replies)
        models = conventions.as_models(model, replies) if is_difference else replies
        vouched = frozenset(map(self._sites.resolve, self._sites.vouched))
        self.config = replace(self.config, vouched=vouched)
        self.referee.warn_if_idle(self.config, self.state)
        state, record = step(self.config, replace(self.state, model=model, round=t - 1), models)
        if why := self.referee.objection_in(record):
            self._undo(why)
            self._save()
            state = replace(self.state, check=self.state.check._replace(reason=None))
            record = skipped(record, "they trained from a broken model")
            record = replace(record, undone=why.reason, alerts=dict(self._alerts))
        elif not record.kept:
            self.referee.forget()  # It is freed before the next model is encoded.
        for name in state.apart.keys() - self.state.apart.keys():
            log.info("array %r is aggregated on its own from now on", name)
        used = [*map(replies.by_node.__getitem__, record.used)]
        result = conventions.shifted(state.model, model, -1) if is_difference else state.model
        after, reports = {} if record.kept else encode_model(result), Reports.of_replies(used)
        return Aggregated(
            record, replace(state, model={}), model, after, reports, used, is_difference
        )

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
                model, metrics = finish()
                if not model:
                    raise NoSafeResult("the inner strategy returned no model")
        except NoSafeResult as why:
            record = skipped(record, str(why))
        nodes = {
            name: replace(node, evaluation=self._evaluations.get(name, {}))
            for name, node in record.nodes.items()
        }
        self._note("train", record := replace(record, time=time.time(), nodes=nodes))
        log_round(self.config.rule.name, record)
        log_alerts(record.round, record.alerts, self._alerts)
        if model:  # Flower holds its bytes, so views of them cost no memory
            self.state, self._tensors = replace(aggregated.state, model=decode_model(model)), model
            self._trained, self._skipped = self._trained + 1, 0
            if restore:
                self.referee.begin(aggregated.before, self.state.check, restore)
            if aggregated.is_difference:  # It is saved once it has been added to the model.
                self._saved_memory = None
            else:
                self._validate()
                self._save()
                model = self._tensors
        else:  # it is not saved, so a restart plays it again
            noted = {"watch": aggregated.state.watch, "check": aggregated.state.check}
            self.state = replace(self.state, round=record.round, **noted)
            self._skipped += 1
        self.record, self._evaluations = record, {}
        if is_checked and len(record.used) == 2:
            self.warnings.once("two sites have no majority: a bad one is limited, but not found")
        if record.overruled:
            self.warnings.once(
                f"too few sites train {listed(record.overruled)} for {self.config.rule.name} to "
                "hear them, so that part of the model stays as it is; Trust lets it train"
            )
        self._announce(record)
        if self.rewound:
            model = self._tensors = encode_model(self.state.model)
        never_trained = record.round == self.last_round and not self._trained
        if self.last_round and (self._skipped >= MOST_SKIPPED or never_trained):
            rounds = count(self._skipped, "round")
            self._stop(f"no training in {rounds}; round {record.round} was {describe(record)}")
        self._check_progress()
        return model, metrics | counts(record)

    def _announce(self, record: RoundRecord) -> None:
        self._announcing, self.rewound = True, 0
        try:
            if self._on_round is not None:
                self._on_round(record)
        except Exception as error:
            log_error("on_round", error)
        finally:
            self._announcing = False

    def evaluate(self, t: int, replies: Replies) -> Evaluation | None:
        replies = self._identified("evaluate", t, replies)
        evaluation, record = evaluate(self.config, t, replies)
        self._evaluations = {name: node.metrics for name, node in record.nodes.items()}
        if record.missing or record.rejected:
            log.warning("evaluation, round %d: %s", t, describe(record))
        if self.config.rule.rule.learns_trust and not self.config.validation_loss:
            record = replace(record, undone=self._judge(losses_in(replies, self.config.loss_key)))
        if replies.received or replies.missing:
            self._note("evaluate", record)
        self._check_progress()
        return evaluation

    # Whether a round stands.

    @property
    def lacks_first_losses(self) -> bool:
        """Whether the sites should evaluate the model with which a run begins."""
        config = self.config
        return config.rule.rule.learns_trust and not (
            config.validation_loss or self.state.check.sites
        )

    def settle(self) -> None:
        """A round that nobody has evaluated stands."""
        if self.referee.is_waiting:
            self._judge(Losses({}, 0))

    def _validate(self) -> None:
        if losses := self.referee.validation(self.config, self.state):
            self._judge(losses)

    def _judge(self, losses: Losses) -> str | None:
        """Undo the latest round if these losses object to it, and say why."""
        was_unsaved = self.referee.may_object(self.state)
        why, check = self.referee.verdict(self.state.check, losses)
        if why:
            self._undo(why)
        else:
            self.state = replace(self.state, check=check)
        if was_unsaved or why:
            self._save()
        return why.reason if why else None

    def _undo(self, why: Objection) -> None:
        log.warning("round %d is undone: %s", self.state.round, why.reason)
        self.state = self.referee.undo(self.config, self.state, self._tensors, why)
        self._tensors = encode_model(self.state.model)
        self.state = replace(self.state, model=decode_model(self._tensors))
        if self._put_back:
            self._put_back(self._tensors)

    def _check_progress(self) -> None:
        if self.last_round and (check := self.state.check).undone >= MOST_UNDONE:
            self._stop(f"{check.undone} rounds in a row were undone, the last since {check.reason}")

    def check_is_new(self, t: int) -> None:
        self.open()
        if self._folder and t <= self.state.round:
            raise UsageError(
                f"round {t} would overwrite the {self.state.round} rounds in "
                f"{self._folder.path}; to go on from them, let the loop begin with "
                "initialize_parameters or start"
            )

    def save_memory(self) -> None:
        """Save the round again if a strategy has changed since, as it may while it evaluates."""
        is_due = self._memory and self._trained and not self._skipped
        if is_due and self._memory and trees.checksum(self._memory.save()) != self._saved_memory:
            self._save()

    def _save(self) -> None:
        is_unconfirmed = self.referee.may_object(self.state)
        if is_unconfirmed or not (self._storage and self._storage.folder.is_open):
            return
        rule = self.config.rule.name, self.config.fhat, self._fhat_given, self._other_rules
        bans = sorted(self.bans.banned), sorted(self.bans.listed)
        inner = self._memory and self._memory.save()
        self._storage.save(Saved(self.state.to_tree(), *rule, *bans, inner))
        self._saved_memory = trees.checksum(inner)

    def _note(self, activity: Activity, record: RoundRecord) -> None:
        if self._storage:
            self._storage.note(activity, record)

    def _identified(self, activity: Activity, t: int, replies: Replies) -> Replies:
        """With the sites' names and weights, and without whatever came from banned ones."""
        self.bans.refresh()
        asked, resting = self.roster.asked, self.roster.resting
        nodes = {*asked, *replies.by_node, *(k for k, _ in replies.failures if k is not None)}
        names = {node: self._sites.name(node) for node in nodes}
        allowed = {node for node in nodes if node not in self.bans} | {None}
        received = [reply for reply in replies.received if reply.node in allowed]
        weights = self._sites.weights({r.node: (names[r.node], r.examples) for r in received})
        replies = Replies(
            [within_limits(replace(reply, weight=weights[reply.node])) for reply in received],
            [failure for failure in replies.failures if failure.node in allowed],
            [node for node in asked if node in allowed],
            names,
            [*map(self._sites.resolve, self.bans.banned)],
            {*resting},
        )
        self.roster.note(activity, t, replies)
        return replies


def _is_part_of(saved: Tensors, given: Tensors) -> bool:
    """Whether it has the given model's arrays, or those of them that the clients share."""
    part, whole = (
        Counter(
            (None if name.isdecimal() else name, x.shape) for name, x in decode_model(each).items()
        )
        for each in (saved, given)
    )
    return part <= whole
