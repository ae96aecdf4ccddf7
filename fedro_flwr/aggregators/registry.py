"""Rules and steps by name, and a user's own."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from importlib import import_module
from inspect import Parameter
from pkgutil import iter_modules
from types import ModuleType
from typing import Any, TypeAlias

from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.aggregators import rules, steps
from fedro_flwr.aggregators.contract import Chain, Rule, Step
from fedro_flwr.aggregators.own import OwnRule, asks_for_context, options_of
from fedro_flwr.errors import UsageError, normalise, unknown, whole

RuleLike: TypeAlias = str | Chain | Callable[..., Any]


def _discover(package: ModuleType, base: type[Any]) -> dict[str, type[Any]]:
    """The subclass of `base` that each module of `package` defines, under the module's name."""
    names = (module.name for module in iter_modules(package.__path__) if module.name[0] != "_")
    modules = {name: import_module(f"{package.__name__}.{name}") for name in names}
    return {
        name: each
        for name, module in modules.items()
        for each in vars(module).values()
        if isinstance(each, type) and issubclass(each, base) and each.__module__ == module.__name__
    }


RULES = _discover(rules, Rule)
STEPS = _discover(steps, Step)


def make_rule(rule: RuleLike, pre: Sequence[str] = (), **options: Any) -> Chain:
    """Build a rule that has options, or steps in front of it.

    Args:
        rule: A name, a function `(updates, fhat) -> update`, or a class whose instances are such
            functions.
        pre: The names of steps. They apply from left to right, ahead of any in the rule's name.
        **options: Each goes to the rule or the step that takes it.

    Returns:
        A rule that can stand wherever a rule's name can.

    Examples:
        >>> make_rule("krum_nnm", pre=["clip"], max_norm=5.0).name
        'krum_nnm_clip'
    """
    if isinstance(rule, Chain) and not pre and not options:
        return rule
    names = [normalise(name) for name in ([pre] if isinstance(pre, str) else pre)]
    handed_out = _Options(options)
    if isinstance(rule, str):
        base, suffixes = split_name(rule)
        chain, names = Chain(base, handed_out.build(RULES[base])), names + suffixes[::-1]
    else:
        chain = rule if isinstance(rule, Chain) else _users_rule(rule, handed_out)
    if strangers := set(names) - STEPS.keys():
        raise unknown("step", min(strangers), STEPS)
    front = tuple(handed_out.build(STEPS[name]) for name in names)
    if unused := options.keys() - handed_out.known:
        raise unknown(f"option of {chain.name}", min(unused), handed_out.known)
    return Chain("_".join([chain.name, *names[::-1]]), chain.rule, front + chain.pre)


class _Options:
    """Hands each option to whoever takes it, and notes which ones could have been given."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given, self.known = given, set[str]()

    def matching(self, parameters: Mapping[str, Parameter]) -> dict[str, Any]:
        self.known.update(parameters)
        return {name: self.given[name] for name in parameters if name in self.given}

    def build(self, kind: type[Any]) -> Any:
        parameters = _parameters_of(kind)  # type: ignore[arg-type]  # A class is hashable.
        for name, parameter in parameters.items():
            if parameter.default is Parameter.empty and name not in self.given:
                raise UsageError(f"the rule {kind.__name__} needs a value for its option {name}")
        return kind(**self.matching(parameters))


# `aggregate` builds its rule on every call, and reading a signature takes as long as a small rule.
_parameters_of = lru_cache(maxsize=64)(named_parameters)


def _users_rule(rule: Any, options: _Options) -> Chain:
    name = getattr(rule, "__name__", type(rule).__name__)
    if hasattr(rule, "configure_evaluate"):
        raise UsageError(
            f"{name} is a Flower strategy, where a rule is wanted: give a rule's name, or a "
            "function (updates, fhat)"
        )
    rule = options.build(rule) if isinstance(rule, type) else rule
    if isinstance(rule, Rule):
        return Chain(name, rule)
    if not callable(rule):
        raise UsageError(f"a rule is a name or a function (updates, fhat), not {rule!r}")
    parameters = options_of(rule)
    if takes_context := asks_for_context(rule):
        del parameters["context"]
    bound = tuple(options.matching(parameters).items())
    return Chain(name, OwnRule(rule, bound, takes_context))


def choose_rule(rule: RuleLike, fhat: object) -> tuple[Chain, int | None]:
    """The rule and its f̂, which is None if the rule uses no number."""
    chain = make_rule(rule)
    number = resolve_fhat(chain, fhat)
    return chain, None if fhat is None or judges_for_itself(chain) else number


def judges_for_itself(chain: Chain) -> bool:
    """Whether a number for f̂ would mean nothing, even to the count of usable replies."""
    return (chain.uses_server_data or chain.rule.finds_attackers) and not chain.needs_fhat


def resolve_fhat(rule: Chain, fhat: object) -> int:
    """Check f̂. It may be left out only where the rule ignores it."""
    if fhat is not None:
        return whole("fhat", fhat)
    if rule.needs_fhat:
        raise UsageError(
            f"{rule.name} needs fhat, the number of Byzantine clients to withstand; the rule trust "
            "does without"
        )
    return 0


def require_clients(rule: Chain, fhat: int, n: int) -> None:
    """Raise unless n clients meet the rule's condition."""
    if n < rule.min_clients(fhat):
        fitting = [k for k in range(min(fhat, n)) if n >= rule.min_clients(k)]
        remedy = f"; with {n}, fhat can be 0 to {fitting[-1]}" if fitting else f", not {n}"
        raise UsageError(
            f"{rule.name} with fhat={fhat} needs at least {rule.min_clients(fhat)} clients{remedy}"
        )
    rule.check_size(n, fhat)


def split_name(name: str) -> tuple[str, list[str]]:
    """`krum_nnm_arc` is Krum, with NNM in front of it, with ARC in front of that."""
    base, suffixes = normalise(name), list[str]()
    while base not in RULES:
        step = next((step for step in STEPS if base.endswith(f"_{step}")), None)
        if step is None:
            raise unknown("rule", name, [*RULES, *(f"{rule}_nnm" for rule in RULES)])
        base, suffixes = base.removesuffix(f"_{step}"), [step, *suffixes]
    return base, suffixes
