"""Keeps the way back from the latest round, and takes it if that round has done harm."""

import math
from collections.abc import Callable

from fedro_flwr.server import verdict
from fedro_flwr.server.check import Losses, Objection
from fedro_flwr.server.config import Config
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.server.replies import is_for_nan
from fedro_flwr.server.state import State
from fedro_flwr.server.validation import Validation
from fedro_flwr.server.verdict import WayBack
from fedro_flwr.strategies.log import Warnings, log


class Referee:
    """After `judged` and `after_nan`, the state's `check.undone` says whether it has gone back."""

    def __init__(self) -> None:
        self._warnings = Warnings()
        self.forget()

    def forget(self) -> None:
        self._back: WayBack | None = None
        self._restore: Callable[[], None] = lambda: None
        self.is_waiting = False  # Whether the losses of the latest round's model are yet to come.

    def begin(self, back: WayBack, restore: Callable[[], None]) -> None:
        """A round has been played. `restore` takes it out of the strategies around the rule."""
        self._back, self._restore, self.is_waiting = back, restore, True

    def may_object(self, state: State) -> bool:
        """Whether the state's model is still to be confirmed, and so must not be saved yet."""
        return self.is_waiting and state.check.works

    def validation(self, config: Config, state: State) -> Losses | None:
        """The server's own loss, if it has one and a round to check with it."""
        if not (config.validation_loss and self._back):
            return None
        loss, self.is_waiting = Validation(config.validation_loss), True
        losses = loss.losses(state.model)
        if loss.fault:
            log.error("validation_loss %s", loss.fault)
        return losses

    def judged(self, config: Config, state: State, losses: Losses) -> State:
        back, self.is_waiting = self._back if self.is_waiting else None, False
        return self._act_on(verdict.judged(config, state, losses, back))

    def after_nan(self, config: Config, state: State, record: RoundRecord) -> State | None:
        """Undo the round before this record's after all, if most sites have trained to NaN."""
        broken = sum(map(is_for_nan, record.rejected.values()))
        asked = sum(node.status not in ("banned", "disconnected") for node in record.nodes.values())
        if not self._back or 2 * broken <= asked:
            return None
        objection = Objection(f"its model trains to NaN at {broken} of {asked} sites", math.inf)
        return self._act_on(verdict.undone(config, state, self._back, objection))

    def _act_on(self, state: State) -> State:
        if state.check.undone:
            log.warning("round %d is undone: %s", state.round, state.check.reason)
            self._restore()
            self.forget()
        return state

    def warn_if_idle(self, config: Config, state: State) -> None:
        if config.asks_for_losses and not state.check.works:
            name = f"a metric {config.loss_key!r}" if config.loss_key else "a loss"
            self._warnings.once(
                f"too few sites report {name} when they evaluate, so a round that does harm cannot "
                "be undone, and a large or unusual site is granted less; let the sites evaluate, "
                "name their loss with loss_key=, or give validation_loss="
            )
