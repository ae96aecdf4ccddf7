"""All that a server remembers from one round to the next."""

from dataclasses import dataclass, field, replace

from fedro_flwr._util import trees
from fedro_flwr._util.trees import Tree
from fedro_flwr.errors import UsageError
from fedro_flwr.server.config import Config
from fedro_flwr.server.ledger import Ledger
from fedro_flwr.server.model import Arrays, ServerModel

_OWN, _APART = "fedro_rule", "fedro_apart"


@dataclass(frozen=True)
class State:
    """Each field is a tree, so `trees.save(vars(state))` stores all of it."""

    model: Arrays  # w. Empty until the server has one
    round: int = 0  # the last that is done
    rule: list[Tree] | None = None  # the state of each step, and then the rule's
    apart: dict[str, list[Tree] | None] = field(default_factory=dict)  # the same, by array
    ledger: Ledger | None = None
    watch: Tree = None  # what the alerts go by


def rule_state(state: State) -> Tree:
    """All that the rule remembers. With arrays apart, it has a memory for each of them too."""
    own = state.rule[-1] if state.rule else None
    return {_OWN: own, _APART: state.apart} if state.apart else own


def with_rule_state(config: Config, state: State, value: Tree) -> State:
    """Undo `rule_state`. Raises UsageError if the value does not fit."""
    try:
        value, apart = trees.copy(value, "it"), {}
    except TypeError as error:
        raise UsageError(f"rule_state does not fit {config.rule.name}: {error}") from None
    if isinstance(value, dict) and value.keys() == {_OWN, _APART}:
        value, apart = value[_OWN], value[_APART]
    *of_steps, _ = state.rule or config.rule.first_states()
    check_rule_state(config, state := replace(state, rule=[*of_steps, value], apart=apart))
    return state


def check_rule_state(config: Config, state: State) -> None:
    try:
        if state.rule and state.rule[-1] is not None:
            d = ServerModel(state.model).d if state.model else None
            config.rule.rule.check_state(state.rule[-1], d)
    except ValueError as error:
        raise UsageError(f"rule_state does not fit {config.rule.name}: {error}") from None
