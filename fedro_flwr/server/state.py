"""All that a server remembers from one round to the next."""

from dataclasses import dataclass, field, replace

from fedro_flwr._util import trees
from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.history import stored
from fedro_flwr.errors import UsageError
from fedro_flwr.server.check import Check
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import Arrays, ServerModel

_OWN, _APART = "fedro_rule", "fedro_apart"


@dataclass(frozen=True)
class State:
    model: Arrays  # The model w. It is empty until the server has one.
    round: int = 0  # The last round that is done.
    rule: list[Tree] | None = None  # The state of each step, and then the rule's own.
    # For each array that is aggregated on its own, the states of the steps and the rule.
    apart: dict[str, list[Tree] | None] = field(default_factory=dict)
    history: Tree = None  # The history of the sites. It is the state of `trust`, too.
    alerts: dict[str, str] = field(default_factory=dict)  # What is wrong with each site now.
    check: Check = field(default_factory=Check)

    def to_tree(self) -> dict[str, Tree]:
        return vars(self) | {"check": self.check._asdict()}

    @staticmethod
    def from_tree(tree: dict[str, Tree]) -> "State":
        """Before format 4, `trust`, the ledger and the alerts each had a history of their own."""
        if "check" in tree:
            return replace(State(**tree), check=Check(**tree["check"]))
        state = State(**{k: value for k, value in tree.items() if k not in ("ledger", "watch")})
        memory, *of_steps = reversed(state.rule or [None])
        if of_steps or not stored.is_of_penalties(memory):
            memory = None
        watch = tree.get("watch") or {"sites": None, "alerts": {}}
        history = stored.to_tree(stored.upgraded(memory, tree.get("ledger"), watch["sites"]))
        rule = None if memory else state.rule
        return replace(state, history=history, rule=rule, alerts=watch["alerts"])

    def without_result(self, played: "State") -> "State":
        """This state after a round whose model was not taken. The sites' history goes on."""
        kept = {name: getattr(played, name) for name in ("round", "history", "alerts", "check")}
        return replace(self, **kept)

    def for_rule(self, config: Config) -> list[Tree] | None:
        return [self.history] if config.rule.keeps_history else self.rule

    def after_rule(self, config: Config, states: list[Tree] | None) -> "State":
        """Undo `for_rule`."""
        if states and config.rule.keeps_history:
            return replace(self, history=states[-1], rule=None)
        return replace(self, rule=states)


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
