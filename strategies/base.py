"""What the strategies take and offer, whichever of Flower's APIs they serve."""

from collections.abc import Iterator
from inspect import getdoc
from typing import Any, ClassVar

from fedro_flwr.aggregators.registry import RuleLike, make_rule
from fedro_flwr.errors import UsageError
from fedro_flwr.server.budget import majority
from fedro_flwr.server.config import Config, Fhat, Missing, ValidationLoss
from fedro_flwr.strategies.coordinator import Coordinator, OnRound
from fedro_flwr.strategies.log import log
from fedro_flwr.trees import Tree


class RobustStrategy:
    """The base of `FedRo` and `Robust`."""

    _coordinator: Coordinator

    def __init__(
        self,
        rule: RuleLike = "cwtm",
        fhat: Fhat = None,
        *,
        missing: Missing = "honest",
        on_round: OnRound | None = None,
        validation_loss: ValidationLoss | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        config = Config.of(rule, fhat, missing, validation_loss, seed)
        if (given := make_rule(rule).name) != config.rule.name:
            log.info("fhat=%r takes the place of the rule; %s is not used", fhat, given)
        self._coordinator = Coordinator(config, on_round)
        super().__init__(**kwargs)
        _raise_minimum_counts(self, config)
        if not accepts_failures(self):
            log.warning(
                "accept_failures=False gives every client a veto: one failure keeps the model"
            )

    def _recall_initial_model(self) -> None:
        """Show the coordinator a starting model that was given to us, if it has seen none yet."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._coordinator.config})"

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


class Named(RobustStrategy):
    """The base of a strategy that stands for one rule: `class Krum(Named, FedRo, rule="krum")`."""

    _rule: ClassVar[str]

    def __init_subclass__(cls, rule: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if rule is not None:
            cls._rule, chain = rule, make_rule(rule)
            parts = "\n\n".join(str(getdoc(type(each))) for each in (*chain.pre, chain.rule))
            cls.__doc__ = f'`FedRo("{rule}", fhat, ...)`, with the same keywords.\n\n{parts}'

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
        )

    def __repr__(self) -> str:
        return f"Robust({self.strategy!r}, {self._coordinator.config})"

    def _check_inner(self, inner: Any) -> None:
        for layer in layers(inner):
            if isinstance(layer, RobustStrategy):
                raise UsageError(f"{type(inner).__name__} is robust already; use it without Robust")
            if getattr(layer, "num_sampled_clients", 1) > 1 and hasattr(layer, "noise_multiplier"):
                log.warning(
                    "%s scales its noise for a mean of %d clients, which is too little for a "
                    "robust aggregate: set num_sampled_clients=1",
                    type(layer).__name__,
                    layer.num_sampled_clients,
                )


def coordinator_of(strategy: RobustStrategy) -> Coordinator:
    """For the simulation, which stores the server's state and shows it to the attackers."""
    return strategy._coordinator


def layers(strategy: Any) -> Iterator[Any]:
    """A strategy and those inside it. Flower's wrappers hold theirs as `.strategy`."""
    while strategy is not None:
        yield strategy
        strategy = getattr(strategy, "strategy", None)


def accepts_failures(strategy: Any) -> bool:
    return all(getattr(layer, "accept_failures", True) for layer in layers(strategy))


def _raise_minimum_counts(strategy: Any, config: Config) -> None:
    """Have the strategy sample as many clients as the rule needs, under either API's names."""
    training, evaluation = config.min_clients, majority(config.fhat or 0)
    minima = [
        ("min_fit_clients", "fraction_fit", training),
        ("min_train_nodes", "fraction_train", training),
        ("min_available_clients", "", training),
        ("min_available_nodes", "", training),
        ("min_evaluate_clients", "fraction_evaluate", evaluation),
        ("min_evaluate_nodes", "fraction_evaluate", evaluation),
    ]
    for layer in layers(strategy):
        for name, fraction, least in minima:
            own = getattr(layer, name, least)
            switched_off = own == 0 and getattr(layer, fraction, 1) == 0
            if own < least and not switched_off:
                setattr(layer, name, least)
