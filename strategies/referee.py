"""Keeps the way back from the latest round, and says when it must be taken."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from fedro_flwr.server.check import SERVER, Check, Losses, Objection
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import Arrays, Tensors
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.server.replies import is_for_nan
from fedro_flwr.server.state import State, undone
from fedro_flwr.server.validation import Validation
from fedro_flwr.strategies.log import Warnings, log

PutBack: TypeAlias = Callable[[Tensors], None]
"""Overwrites the model that Flower's loop holds. Its evaluation has no other way to change it."""


class _WayBack(NamedTuple):
    model: Arrays
    check: Check
    restore: Callable[[], None]  # The memory of the strategies around the rule.


class Referee:
    def __init__(self, warnings: Warnings) -> None:
        self._warnings = warnings
        self.forget()

    def forget(self) -> None:
        self._way_back: _WayBack | None = None
        self.is_waiting = False  # For the losses of the latest round's model.
        self.refused: Tensors | None = None  # That model, if the round was undone.

    def begin(self, model: Arrays, check: Check, restore: Callable[[], None]) -> None:
        """A round has been played from this model."""
        self._way_back, self.is_waiting = _WayBack(model, check, restore), True

    def may_object(self, state: State) -> bool:
        """Whether the state's model is still to be confirmed, and so must not be saved yet."""
        return self.is_waiting and state.check.works

    def validation(self, config: Config, state: State) -> Losses | None:
        """The server's own loss, if it has one. Where that raises, it counts as infinite."""
        if not (config.validation_loss and self._way_back):
            return None
        loss = Validation(config.validation_loss)
        losses, self.is_waiting = Losses({SERVER: loss([*state.model.values()])}, 1), True
        if loss.fault:
            log.error("validation_loss %s", loss.fault)
        return losses

    def verdict(self, check: Check, losses: Losses) -> tuple[Objection | None, Check]:
        """Why the latest round must be undone; or else None, and the check from now on."""
        way_back, self.is_waiting = self._way_back if self.is_waiting else None, False
        check = way_back.check if way_back else check
        return way_back and check.objection(losses), check.standing(losses)

    def objection_in(self, record: RoundRecord) -> Objection | None:
        """Why the round before this one must be undone after all."""
        broken = sum(map(is_for_nan, record.rejected.values()))
        asked = sum(node.status != "banned" for node in record.nodes.values())
        if self._way_back and 2 * broken > asked:
            return Objection(f"its model trains to NaN at {broken} of {asked} sites", math.inf)
        return None

    def undo(self, config: Config, state: State, refused: Tensors, why: Objection) -> State:
        assert self._way_back
        model, check, restore = self._way_back
        self.forget()
        self.refused = refused
        restore()
        return undone(config, state, model, check, why)

    def warn_if_idle(self, config: Config, state: State) -> None:
        if config.rule.rule.learns_trust and not (config.validation_loss or state.check.works):
            name = f"a metric {config.loss_key!r}" if config.loss_key else "a loss"
            self._warnings.once(
                f"too few sites report {name} when they evaluate, so a round that does harm cannot "
                "be undone, and a large or unusual site is granted less; let the sites evaluate, "
                "name their loss with loss_key=, or give validation_loss="
            )
