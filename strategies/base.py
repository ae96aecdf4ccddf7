"""What the strategies take and offer, whichever of Flower's APIs they serve."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from inspect import getdoc
from numbers import Integral
from os import PathLike
from typing import Any, ClassVar

from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.registry import RuleLike, make_rule
from fedro_flwr.errors import UsageError
from fedro_flwr.server.config import Config, Fhat, Missing, ServerUpdate, ValidationLoss
from fedro_flwr.server.model import Tensors, decode_model, encode_model
from fedro_flwr.strategies import inner as wrapped
from fedro_flwr.strategies import sampling
from fedro_flwr.strategies.coordinator import Aggregated, Coordinator, OnRound
from fedro_flwr.strategies.hooks import Hooked, callers
from fedro_flwr.strategies.journal import Journal
from fedro_flwr.strategies.log import log
from fedro_flwr.strategies.sites import Names, Sites, Weights


class RobustStrategy(Hooked):
    """The base of `FedRo` and `Robust`."""

    _id_type: ClassVar[type]  # of a node's id under this API
    _pack: ClassVar[Callable[[Tensors], Any]]  # a model, as this API holds it
    _returned: Tensors | None = None  # the model that this round has concluded with

    def __init__(
        self,
        rule: RuleLike = "cwtm",
        fhat: Fhat = None,
        *,
        missing: Missing = "honest",
        on_round: OnRound | None = None,
        validation_loss: ValidationLoss | None = None,
        seed: int = 0,
        names: Names = None,
        weights: Weights = None,
        apart: Sequence[str | int] | str = (),
        folder: str | PathLike[str] | None = None,
        server_update: ServerUpdate | None = None,
        **kwargs: Any,
    ) -> None:
        self._rule_given, sites = make_rule(rule), Sites(names, weights, self._id_type)
        config = replace(
            Config.of(self._rule_given, fhat, missing, validation_loss, seed, server_update),
            measure=on_round is not None or folder is not None,
            weights=sites.weighting,
            apart=_entries(apart),
        )
        if self._rule_given.name != config.rule.name:
            log.info(
                "fhat=%r takes the place of the rule; %s is not used", fhat, self._rule_given.name
            )
        if weights is not None and not config.rule.rule.sees_weights:
            log.warning("%s takes no context, so it cannot use the weights", config.rule.name)
        super().__init__(**kwargs)
        self._coordinator = Coordinator(config, sites, Journal(folder), on_round)
        if self.rounds_done:
            wrapped.recall(self, self._coordinator.journal.take_inner(), type(self)._pack)
        self._offset = 0  # the rounds that were done before Flower's loop began to count from 1
        self._sample_was_raised = sampling.raise_minimums(self, config)
        if not self._accepts_failures:
            log.warning(
                "accept_failures=False gives every client a veto: one failure keeps the model"
            )
        if folder is not None and any(getattr(x, "accountant", None) for x in wrapped.layers(self)):
            log.warning("the folder does not hold the privacy accountant: a restart resets it")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._coordinator.config})"

    def ban(self, site: str | int) -> None:
        """Neither sample this site nor hear it any more. It goes by its name or its node's id."""
        self._coordinator.bans.set(site, banned=True)

    def readmit(self, site: str | int) -> None:
        """Undo `ban`."""
        self._coordinator.bans.set(site, banned=False)

    @property
    def rounds_done(self) -> int:
        """The rounds of training so far. With `folder=`, those before a restart count."""
        return self._coordinator.state.round

    @property
    def fhat(self) -> int | None:
        """f̂, or None if the rule goes by no number. A new value applies from the next round."""
        return self._coordinator.config.fhat

    @fhat.setter
    def fhat(self, fhat: Fhat) -> None:
        if "_coordinator" not in vars(self):
            return  # a subclass notes its argument, which it is about to pass on to us
        old = self._coordinator.config
        new = Config.of(
            self._rule_given, fhat, old.missing, old.validation_loss, old.seed, old.server_update
        )
        if new.rule.name != old.rule.name:
            raise UsageError(f"fhat={fhat!r} would change the rule; build a new strategy for that")
        self._coordinator.config = replace(old, fhat=new.fhat)
        self._sample_was_raised |= sampling.raise_minimums(self, new)

    @property
    def rule_state(self) -> Tree:
        """What the rule carries from round to round. To resume, save it and assign it back.

        It is a flat array for centred clipping, and the dict that your own rule returned.
        """
        return self._coordinator.rule_state

    @rule_state.setter
    def rule_state(self, state: Tree) -> None:
        self._recall_initial_model()
        self._coordinator.rule_state = state

    # For the adapters.

    @property
    def _accepts_failures(self) -> bool:
        return all(getattr(layer, "accept_failures", True) for layer in wrapped.layers(self))

    def _recall_initial_model(self) -> None:
        """Show the coordinator a starting model that was given to us, if it has seen none yet."""

    def _resume(self, given: Tensors | None) -> Tensors | None:
        """As Flower's loop starts: the model to go on from, if the folder has one."""
        coordinator = self._coordinator
        if not (coordinator.journal.folder and self.rounds_done):
            return None
        if given:
            coordinator.journal.check_model(coordinator.state.model, decode_model(given))
        self._offset = self.rounds_done
        return encode_model(coordinator.state.model)

    def _begin_round(self, server_round: int, model: Tensors) -> None:
        self._check_callers()
        folder, t = self._coordinator.journal.folder, server_round + self._offset
        if folder and t <= self.rounds_done:
            raise UsageError(
                f"round {t} would overwrite the {self.rounds_done} rounds in {folder.path}; to go "
                "on from them, let the loop begin with initialize_parameters or start"
            )
        self._coordinator.set_model(model)

    @contextmanager
    def _sampling(self, connected: Sequence[str], training: bool) -> Iterator[None]:
        """While the strategy picks its nodes. A sample of just enough would make no progress
        whenever one node is down, so spare ones are added: as many as were missing of late, plus
        one.
        """
        coordinator, needed = self._coordinator, self._coordinator.config.min_clients
        here, away = coordinator.count_banned(connected)
        lost = max(coordinator.recently_missing)
        spare = min(needed, lost + (lost > 0 or self._sample_was_raised))
        wanted = min(needed + spare, len(connected) - here) if training else 0
        with sampling.adjusted(self, coordinator.config, here + away, wanted):
            yield

    def _check_callers(self) -> None:
        for module in callers():
            if module.startswith("flwr.") and "secure_aggregation" in module:
                raise UsageError(
                    "secure aggregation hides each reply and shows the server only their mean, "
                    f"which one client can poison; {type(self).__name__} cannot be used with it"
                )
            if module == "flwr.server.workflow.default_workflows":
                self._coordinator.warnings.once(
                    "under DefaultWorkflow one malformed reply ends the run, and round_timeout is "
                    "ignored; give the strategy to ServerApp(server_fn=...) instead"
                )
            if module.startswith("flwr.") and ".strategy.dp" in module:
                if self._coordinator.journal.folder:
                    raise UsageError(
                        "folder= would save the model before the privacy wrapper around it adds "
                        "its noise; put the wrapper inside Robust"
                    )
                self._coordinator.warnings.once(
                    "a privacy wrapper outside the robust strategy reads replies before they are "
                    "checked, so one malformed reply ends the run; put it inside Robust"
                )

    def _conclude(self, aggregated: Aggregated, model: Tensors | None) -> Any:
        self._returned = model
        return self._coordinator.conclude(aggregated, model, self._memory())

    def _aggregating(
        self, method: str, call: Callable[[], Any], unpack: Callable[[Any], Tensors]
    ) -> Any:
        """The outermost aggregate method's result. A subclass may have had the last word in it."""
        self._check_callers()
        self._returned = None
        result = call()
        returned, self._returned = self._returned, None
        if not result or not result[0] or (model := unpack(result[0])) == returned:
            return result
        owner = next(k for k in type(self).__mro__ if not _is_ours(vars(k).get(method), k))
        if returned is not None:
            if self._coordinator.journal.folder:
                self._coordinator.set_model(model)
                self._coordinator.save(self._memory())
        elif owner.__module__.startswith("flwr."):
            raise UsageError(
                f"{owner.__name__} aggregates without the rule; use Robust({owner.__name__}(...))"
            )
        else:
            self._coordinator.warnings.once(
                f"{owner.__name__}.{method} returned a model that the rule did not make, so "
                "nothing protects it; call super()"
            )
        return result

    def _memory(self) -> Tree:
        return wrapped.memory(self) if self._coordinator.journal.folder else None


def _is_ours(method: Any, kind: type) -> bool:
    """Whether `kind` has no such method, or only our hook around one that it inherits."""
    return method is None or method.__qualname__.rpartition(".")[0] != kind.__qualname__


def _entries(apart: Any) -> tuple[str | int, ...]:
    entries = [apart] if isinstance(apart, str | Integral) else list(apart or ())
    for entry in entries:
        if isinstance(entry, bool) or not isinstance(entry, str | Integral):
            raise UsageError(f"apart takes the names, patterns or indices of arrays, not {entry!r}")
    return tuple(entry if isinstance(entry, str) else int(entry) for entry in entries)


class Named(RobustStrategy):
    """The base of a strategy that stands for one rule: `class Krum(Named, FedRo, rule="krum")`."""

    _rule: ClassVar[str]

    def __init_subclass__(cls, rule: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if rule is not None:
            cls._rule, chain = rule, make_rule(rule)
            parts = "\n\n".join(str(getdoc(type(each))) for each in (*chain.pre, chain.rule))
            given = "validation_loss=lambda arrays: 0.0" if chain.needs_loss else "fhat=2"
            cls.__doc__ = (
                f'`FedRo("{rule}", fhat, ...)`, with the same keywords.\n\n{parts}\n\n'
                f">>> strategy = {cls.__name__}({given})"
            )

    def __init__(self, fhat: Fhat = None, **kwargs: Any) -> None:
        super().__init__(self._rule, fhat, **kwargs)


class Wrapper(RobustStrategy):
    """The base of `Robust`."""

    def __init__(
        self,
        inner: Any,
        rule: RuleLike = "cwtm",
        fhat: Fhat = None,
        *,
        missing: Missing = "honest",
        on_round: OnRound | None = None,
        validation_loss: ValidationLoss | None = None,
        seed: int = 0,
        names: Names = None,
        weights: Weights = None,
        apart: Sequence[str | int] | str = (),
        folder: str | PathLike[str] | None = None,
        server_update: ServerUpdate | None = None,
    ) -> None:
        self._check_inner(inner)
        self.strategy = inner
        super().__init__(
            rule,
            fhat,
            missing=missing,
            on_round=on_round,
            validation_loss=validation_loss,
            seed=seed,
            names=names,
            weights=weights,
            apart=apart,
            folder=folder,
            server_update=server_update,
        )

    def __repr__(self) -> str:
        return f"Robust({self.strategy!r}, {self._coordinator.config})"

    def _check_inner(self, inner: Any) -> None:
        if any(isinstance(layer, RobustStrategy) for layer in wrapped.layers(inner)):
            raise UsageError(f"{type(inner).__name__} is robust already; use it without Robust")
        wrapped.check(inner)


def coordinator_of(strategy: RobustStrategy) -> Coordinator:
    """For the simulation, which stores the server's state and shows it to the attackers."""
    return strategy._coordinator
