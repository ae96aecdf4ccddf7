"""After a round under `trust`: its model stands, or the server goes back to the one before."""

from dataclasses import replace
from typing import NamedTuple

from fedro_flwr._util.trees import Tree
from fedro_flwr.server.check import Check, Losses, Objection
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import Arrays
from fedro_flwr.server.state import State


class WayBack(NamedTuple):
    """What a server needs in order to undo its latest round."""

    model: Arrays  # The model that the round began from.
    check: Check  # The check, before it has heard of the round's model.


def judged(config: Config, state: State, losses: Losses, back: WayBack | None) -> State:
    """The state once the losses of its model are known. Without a way `back`, the model stands."""
    check = back.check if back else state.check
    if back and (objection := check.objection(losses)):
        return undone(config, state, back, objection)
    return replace(state, check=check.standing(losses))


def undone(config: Config, state: State, back: WayBack, objection: Objection) -> State:
    """The state with the earlier model. What the round has shown of the sites is not forgotten."""
    check = back.check._replace(undone=back.check.undone + 1, reason=objection.reason)

    def told(states: list[Tree] | None) -> list[Tree] | None:
        if not states:
            return states
        return [*states[:-1], config.rule.rule.undone(states[-1], check.undone, objection.harm)]

    apart = {name: told(states) for name, states in state.apart.items()}
    state = state.after_rule(config, told(state.for_rule(config)))
    return replace(state, model=back.model, apart=apart, check=check)
