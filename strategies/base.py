"""What the strategies take and offer, whichever of Flower's APIs they serve."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from os import PathLike
from typing import Any, ClassVar, Self

from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.registry import RuleLike, choose_rule
from fedro_flwr.errors import TrainingStopped, UsageError, flag, whole
from fedro_flwr.server import special, state
from fedro_flwr.server.config import Config, Fhat, Missing, ServerUpdate, ValidationLoss
from fedro_flwr.server.model import Tensors
from fedro_flwr.server.replies import Replies
from fedro_flwr.store.deployment import DeploymentFolder
from fedro_flwr.store.history import saved_rounds
from fedro_flwr.strategies import flower
from fedro_flwr.strategies.coordinator import Coordinator
from fedro_flwr.strategies.log import log_error
from fedro_flwr.strategies.memory import Memory
from fedro_flwr.strategies.reporter import OnRound
from fedro_flwr.strategies.roster import Connected
from fedro_flwr.strategies.sites import Names, Sites, Weights


@dataclass(eq=False, repr=False, kw_only=True)
class RobustStrategy:
    """The base of `FedRo` and `Robust`. `fedro_flwr.strategies.FedRo` explains the arguments."""

    missing: Missing = "honest"
    on_round: OnRound | None = None
    validation_loss: ValidationLoss | None = None
    server_update: ServerUpdate | None = None
    seed: int | None = None
    names: Names = None
    weights: Weights | None = None
    apart: Sequence[str | int] | str = ()
    folder: str | PathLike[str] | None = None
    keep: int | None = None
    shadow: bool = False
    alerts: bool = True
    only_named: bool = False
    loss_key: str | None = None

    _id_type: ClassVar[type]  # The type of a node's id under this API.
    _pack: ClassVar[Callable[[Tensors], Any]]  # Puts a model into this API's container.
    _unpack: ClassVar[Callable[[Any], Tensors]]
    _overwrite: ClassVar[Callable[[Any, Tensors], None]]
    _other_api: ClassVar[tuple[type, str]]  # The other API's FedAvg, and our package for that API.

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        other, package = cls._other_api
        taken = signature(cls.__init__).parameters
        if mistaken := (kwargs.keys() - taken.keys()) & signature(other).parameters.keys():
            raise TypeError(f"{min(mistaken)} is for Flower's other API; import from {package}")
        return super().__new__(cls)

    def _build(self, rule: RuleLike, fhat: Fhat) -> None:
        given = self.missing, self.validation_loss, self.seed, self.server_update
        config = Config.of(rule, fhat, *given)
        usual: Weights = "declared" if config.rule.rule.learns_trust else "equal"
        weights = usual if self.weights is None else self.weights
        sites = Sites(self.names, weights, self._id_type, flag("only_named", self.only_named))
        config = replace(
            config,
            accept_failures=all(getattr(x, "accept_failures", True) for x in flower.layers(self)),
            measure=flag("alerts", self.alerts) or any([self.on_round, self.folder is not None]),
            shadow=flag("shadow", self.shadow),
            weights=sites.weighting,
            apart=special.entries(self.apart),
            loss_key=self.loss_key,
        )
        if self.loss_key is not None and not config.rule.rule.learns_trust:
            raise UsageError(f"loss_key is for Trust, since {config.rule.name} undoes no round")
        if not isinstance(self.loss_key, str | None):
            raise UsageError(f"loss_key must be the name of a metric, not {self.loss_key!r}")
        if config.weights != "equal" and not config.rule.rule.sees_weights:
            raise UsageError(f"to use the weights, {config.rule.name} must take a context")
        keep = None if self.keep is None else whole("keep", self.keep, least=1)
        folder = None if self.folder is None else DeploymentFolder(self.folder, keep)
        self.coordinator = Coordinator(config, sites, folder, self.on_round)
        self.coordinator.model.may_get_differences = any(map(flower.is_users, flower.layers(self)))
        self.fhat: Fhat = self.coordinator.config.fhat

    def __setattr__(self, name: str, value: Any) -> None:
        """A new `fhat` is checked at once, and applies from the next round."""
        if name == "fhat" and "coordinator" in vars(self):
            self.coordinator.open()
            config = self.coordinator.config
            _, value = choose_rule(config.rule, value)
            self.coordinator.config = replace(config, fhat=value)
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.coordinator.config})"

    def ban(self, site: str | int, why: str | None = None) -> None:
        """Neither sample this site nor hear it any more. It goes by its name or its node's id.

        With `folder=`, the ledger gets the time, the system's user and `why`, as for each order.
        """
        self.coordinator.roster.bans.set(site, True, why)

    def readmit(self, site: str | int, why: str | None = None) -> None:
        """Undo `ban`."""
        self.coordinator.roster.bans.set(site, False, why)

    def vouch(self, site: str | int, why: str | None = None) -> None:
        """Under `Trust`, give this site at least FedAvg's share from now on, whatever it sends."""
        self.coordinator.vouch(site, True, why)

    def unvouch(self, site: str | int, why: str | None = None) -> None:
        """Undo `vouch`."""
        self.coordinator.vouch(site, False, why)

    def rollback(self, server_round: int, why: str | None = None) -> None:
        """Go on from the end of one of `saved_rounds`: its model, and all memory. Bans stay.

        Call it while the server is stopped, or from `on_round`.
        """
        self.coordinator.rollback(server_round, why)

    @property
    def saved_rounds(self) -> list[int]:
        """The rounds that the folder can go back to. Round 0 is the starting model."""
        storage = self.coordinator.storage
        return saved_rounds(storage.folder.path) if storage else []

    def close(self) -> None:
        """Let another strategy have the folder. The end of a run does this too."""
        self.coordinator.close()

    @property
    def rounds_done(self) -> int:
        """The rounds of training so far. With `folder=`, those before a restart count."""
        return self.coordinator.state.round

    @property
    def rule_state(self) -> Tree:
        """What the rule carries from round to round. To resume, save it and assign it back."""
        return state.rule_state(self.coordinator.config, self.coordinator.state)

    @rule_state.setter
    def rule_state(self, value: Tree) -> None:
        ours = self.coordinator
        ours.open()
        ours.state = state.with_rule_state(ours.config, ours.state, value)

    def _set_model(self, model: Any) -> None:
        """`model` is the API's own container, which gets the earlier model if a round is undone."""
        self.coordinator.set_model(type(self)._unpack(model), partial(type(self)._overwrite, model))

    def _evaluate_start(self, t: int, ask: Callable[[], Replies]) -> None:
        """The first round is checked against the starting model, which Flower never evaluates."""
        ours = self.coordinator
        if not ours.config.asks_for_losses or ours.state.check.sites:
            return
        try:
            replies = ask()
        except Exception as error:  # A function of the user's may not expect this round.
            log_error(f"the evaluation of round {t}", error)
        else:
            ours.evaluate(t, replies)
        ours.referee.warn_if_idle(ours.config, ours.state)

    def _begin_round(self, t: int, model: Any) -> None:
        flower.check_callers(self, self.shadow)
        self.coordinator.check_is_new(t)
        self._set_model(model)
        self.coordinator.begin_round()
        if storage := self.coordinator.storage:
            storage.follow(lambda: Memory(self, type(self)._pack, **self.coordinator.run.configs))

    def _wait(self, connected: Connected, first: bool = False) -> list[str]:
        """The available nodes, once they are enough. Evaluation alone needs no majority."""
        config, roster = self.coordinator.config, self.coordinator.roster
        needed = config.min_clients if flower.trains(self) else 1
        try:
            if first:
                roster.gather(config, connected, needed, flower.awaited_nodes(self))
            return roster.wait(config, connected, needed)
        except TrainingStopped as error:
            self.coordinator.stop(str(error))

    @property
    def _sampler(self) -> Any:
        """The strategy that samples and configures the nodes: the inner one, or else FedAvg."""
        return vars(self).get("inner") or super()

    def _arguments_of(self, base: type) -> dict[str, Any]:
        taken = signature(base).parameters
        return {name: value for name, value in vars(self).items() if name in taken}

    def _checked(self, inner: Any, kind: type) -> Any:
        if not isinstance(inner, kind):
            raise UsageError(
                f"Robust wraps an instance of {kind.__module__}.Strategy, not {inner!r}; for "
                f"Flower's other API, import it from {self._other_api[1]}"
            )
        if any(isinstance(layer, RobustStrategy) for layer in flower.layers(inner)):
            raise UsageError(f"{type(inner).__name__} is robust already; use it without Robust")
        flower.check_inner(inner, self.shadow)
        return inner
