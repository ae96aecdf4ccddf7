"""All that a server remembers from one round to the next."""

from dataclasses import dataclass, field, replace

from fedro_flwr._util import trees
from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.history import stored
from fedro_flwr.errors import UsageError
from fedro_flwr.server.check import Check, Objection
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import Arrays, ServerModel

_OWN, _APART = "fedro_rule", "fedro_apart"


@dataclass(frozen=True)
class State:
    model: Arrays  # w. Empty until the server has one
    round: int = 0  # the last that is done
    rule: list[Tree] | None = None  # The state of each step, and then the rule's own.
    apart: dict[str, list[Tree] | None] = field(default_factory=dict)  # the same, by array
    history: Tree = None  # Of the sites. It is the state of `trust`, too.
    watch: Tree = None  # The alerts, and the counts of rounds by which they start and end.
    check: Check = field(default_factory=Check)

    def to_tree(self) -> dict[str, Tree]:
        return vars(self) | {"check": self.check._asdict()}

    @staticmethod
    def from_tree(tree: dict[str, Tree]) -> "State":
        """Before format 4, `trust` and the ledger each had a history of their own."""
        if "check" in tree:
            return replace(State(**tree), check=Check(**tree["check"]))
        state = State(**{name: value for name, value in tree.items() if name != "ledger"})
        memory, *of_steps = reversed(state.rule or [None])
        if of_steps or not stored.is_of_penalties(memory):
            memory = None
        history = stored.to_tree(stored.upgraded(memory, tree.get("ledger")))
        return replace(state, history=history, rule=None if memory else state.rule)

    def for_rule(self, config: Config) -> list[Tree] | None:
        return [self.history] if config.rule.keeps_history else self.rule

    def after_rule(self, config: Config, states: list[Tree] | None) -> "State":
        """Undo `for_rule`."""
        if states and config.rule.keeps_history:
            return replace(self, history=states[-1], rule=None)
        return replace(self, rule=states)


def undone(
    config: Config, state: State, model: Arrays, check: Check, objection: Objection
) -> State:
    """With an earlier model again. What the round has shown of the sites is not forgotten."""
    check = check.undoing(objection.reason)

    def told(states: list[Tree] | None) -> list[Tree] | None:
        return states and [
            *states[:-1],
            config.rule.rule.undone(states[-1], check.undone, objection.harm),
        ]

    apart = {name: told(states) for name, states in state.apart.items()}
    state = state.after_rule(config, told(state.for_rule(config)))
    return replace(state, model=model, apart=apart, check=check)


def rule_state(config: Config, state: State) -> Tree:
    """All that the rule remembers. With arrays apart, it has a memory for each of them too."""
    *_, own = state.for_rule(config) or [None]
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
    state = replace(state, apart=apart).after_rule(config, [*of_steps, value])
    check_rule_state(config, state)
    return state


def check_rule_state(config: Config, state: State) -> None:
    *_, own = state.for_rule(config) or [None]
    try:
        if own is not None:
            config.rule.rule.check_state(own, ServerModel(state.model).d if state.model else None)
    except ValueError as error:
        raise UsageError(f"rule_state does not fit {config.rule.name}: {error}") from None
