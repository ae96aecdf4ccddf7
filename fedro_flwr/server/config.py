"""What a server is told once, and keeps to in every round."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from fedro_flwr.aggregators.contract import Chain
from fedro_flwr.aggregators.registry import RuleLike, choose_rule, judges_for_itself
from fedro_flwr.aggregators.weights import capped
from fedro_flwr.errors import UsageError, unknown, whole

Fhat: TypeAlias = int | None
Missing: TypeAlias = Literal["honest", "byzantine"]
ValidationLoss: TypeAlias = Callable[[list[np.ndarray]], float]
ServerUpdate: TypeAlias = Callable[[int, list[np.ndarray]], Sequence[np.ndarray]]


@dataclass(frozen=True)
class Config:
    rule: Chain
    fhat: int | None  # The f̂, or None if the rule needs none.
    missing: Missing = "honest"  # What a node that does not reply is taken for.
    validation_loss: ValidationLoss | None = None
    seed: int = 0
    server_update: ServerUpdate | None = None  # Trains w on the server's data in a given round.
    accept_failures: bool = True  # If False, one missing reply leaves the model as it is.
    explain: bool = True  # Whether to count the shares, which an attacker's trial can do without.
    measure: bool = False  # Whether to keep the ledger's norms and agreements, and raise alerts.
    weights: Literal["equal", "given", "declared"] = "equal"  # The source of the replies' weights.
    apart: tuple[str | int, ...] = ()  # The arrays that are each aggregated on their own.
    shadow: bool = False  # Whether FedAvg trains, and the rule only says what it would have done.
    vouched: frozenset[str] = frozenset()  # The sites that get at least FedAvg's share.
    loss_key: str | None = None  # The metric that is a site's loss, where that is not plain.

    @staticmethod
    def of(
        rule: RuleLike,
        fhat: Fhat,
        missing: Missing = "honest",
        validation_loss: ValidationLoss | None = None,
        seed: int | None = 0,
        server_update: ServerUpdate | None = None,
    ) -> "Config":
        """Check a user's arguments, and make a config of them."""
        if missing not in get_args(Missing):
            raise unknown("value of missing", str(missing), get_args(Missing))
        for name, given in {
            "validation_loss": validation_loss,
            "server_update": server_update,
        }.items():
            if given is not None and not callable(given):
                raise UsageError(f"{name} must be a function, not {given!r}")
        chain, number = choose_rule(rule, fhat)
        if chain.needs_loss and validation_loss is None:
            raise UsageError(
                f"{chain.name} needs validation_loss, a function from a list of arrays to the "
                "loss on data that the server trusts: distances alone can be gamed"
            )
        if chain.rule.needs_server_update and server_update is None:
            raise UsageError(
                f"{chain.name} needs server_update, a function from the round and the model's "
                "arrays to those arrays after training on data that the server trusts"
            )
        if chain.rule.needs_truth and not callable(getattr(chain.rule, "attackers", None)):
            raise UsageError(f"{chain.name} needs to know who attacks, as only a simulation can")
        if seed is None:
            seed = secrets.randbits(63) if chain.rule.learns_trust or chain.rule.needs_secret else 0
        return Config(chain, number, missing, validation_loss, whole("seed", seed), server_update)

    @property
    def min_clients(self) -> int:
        """Two replies have no majority, so a median without an f̂ needs three."""
        if self.shadow:
            return 1
        by_majority = (
            self.fhat is None and self.rule.rule.robust and not judges_for_itself(self.rule)
        )
        return max(self.rule.min_clients(self.fhat or 0), 3 if by_majority else 1)

    @property
    def asks_for_losses(self) -> bool:
        """Whether each round is checked by the sites' own losses."""
        return self.rule.rule.learns_trust and self.validation_loss is None

    def weights_for(self, given: Sequence[float], fhat: int | None) -> list[float]:
        """The weights, capped if clients declare them or if a large one could outvote the rule."""
        rule = self.rule.rule
        at_risk = self.weights == "given" and rule.needs_capped_weights
        unchecked = self.weights == "declared" and not rule.learns_trust
        if not given or not (at_risk or unchecked):
            return list(given)
        return list(
            capped(np.array(given, float), (len(given) - 1) // 2 if fhat is None else fhat).tolist()
        )

    def __str__(self) -> str:
        return self.rule.name + ("" if self.fhat is None else f" with fhat={self.fhat}")
