"""Rules and steps by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from importlib import import_module
from inspect import signature
from pkgutil import iter_modules
from types import ModuleType
from typing import Any, TypeAlias

from fedro_flwr.aggregators import rules, steps
from fedro_flwr.aggregators.contract import Chain, Context, Rule, Step
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.errors import UsageError, normalise, unknown, whole

RuleLike: TypeAlias = str | Chain | Callable[..., Any]


def _discover(package: ModuleType, base: type[Any]) -> dict[str, type[Any]]:
    names = {f"{package.__name__}.{m.name}": m.name for m in iter_modules(package.__path__)}
    for module in names:
        import_module(module)
    found: list[type[Any]] = base.__subclasses__()
    return {names[c.__module__]: c for c in found if c.__module__ in names}


RULES = _discover(rules, Rule)
STEPS = _discover(steps, Step)


@dataclass(frozen=True)
class _Function(Rule):
    """A user's own rule: `function(updates, fhat)` takes an (n, d) array to a (d,) update."""

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        update = self.function(rows.stacked(), context.fhat, **dict(self.options))
        if (shape := getattr(update, "shape", None)) != rows.w.shape:
            raise UsageError(f"the rule must return an array of shape {rows.w.shape}, not {shape}")
        model = rows.w * 1  # a copy, in the model's dtype
        model += update
        return Outcome(model, None)


def make_rule(rule: RuleLike, pre: Sequence[str] = (), **options: Any) -> Chain:
    """Build a rule that has options or steps in front. Use it wherever a rule's name goes.

    `rule` is a name or a function `(updates, fhat) -> update`. The steps of `pre` apply from left
    to right, ahead of any in the name. Each option goes to the rule or step that takes it.

    >>> make_rule("krum_nnm", pre=["clip"], max_norm=5.0).name
    'krum_nnm_clip'
    """
    if isinstance(rule, Chain) and not pre and not options:
        return rule
    names = [normalise(name) for name in ([pre] if isinstance(pre, str) else pre)]
    unused, known = set(options), set()

    def build(kind: str, name: str, table: dict[str, type[Any]]) -> Any:
        if name not in table:
            raise unknown(kind, name, table)
        known.update(own := {field.name for field in fields(table[name])})
        unused.difference_update(own)
        return table[name](**{key: options[key] for key in own & options.keys()})

    if isinstance(rule, str):
        base, suffixes = _split(rule)
        chain, names = Chain(base, build("rule", base, RULES)), names + suffixes[::-1]
    elif isinstance(rule, Chain):
        chain = rule
    elif callable(rule):
        known.update(own := _keywords(rule))
        unused.difference_update(own)
        function = _Function(rule, tuple((key, options[key]) for key in own if key in options))
        chain = Chain(getattr(rule, "__name__", type(rule).__name__), function)
    else:
        raise UsageError(f"a rule is a name or a function (updates, fhat), not {rule!r}")
    front = tuple(build("step", name, STEPS) for name in names)
    if unused:
        raise unknown(f"option of {chain.name}", min(unused), known)
    return Chain("_".join([chain.name, *names[::-1]]), chain.rule, front + chain.pre)


def resolve_fhat(rule: Chain, fhat: object) -> int:
    """Check f̂. It may be left out only where the rule ignores it."""
    if fhat is not None:
        return whole("fhat", fhat)
    if rule.needs_fhat:
        raise UsageError(f"{rule.name} needs fhat, the number of Byzantine clients to withstand")
    return 0


def require_clients(rule: Chain, fhat: int, n: int) -> None:
    """Raise unless n clients meet the rule's condition."""
    if n < rule.min_clients(fhat):
        fitting = [k for k in range(min(fhat, n)) if n >= rule.min_clients(k)]
        remedy = f"; with {n}, fhat can be 0 to {fitting[-1]}" if fitting else f", not {n}"
        raise UsageError(
            f"{rule.name} with fhat={fhat} needs at least {rule.min_clients(fhat)} clients{remedy}"
        )


def _keywords(function: Callable[..., Any]) -> list[str]:
    """The options of a user's rule: its parameters after the updates and f̂."""
    try:
        return list(signature(function).parameters)[2:]
    except ValueError:  # compiled functions may have no signature
        return []


def _split(name: str) -> tuple[str, list[str]]:
    """`krum_nnm_arc` is Krum, with NNM in front of it, with ARC in front of that."""
    base, suffixes = normalise(name), list[str]()
    while base not in RULES:
        step = next((step for step in STEPS if base.endswith(f"_{step}")), None)
        if step is None:
            raise unknown("rule", name, [*RULES, *(f"{rule}_nnm" for rule in RULES)])
        base, suffixes = base.removesuffix(f"_{step}"), [step, *suffixes]
    return base, suffixes
