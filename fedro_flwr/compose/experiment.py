"""One experiment's settings, checked against its rule, attack and task, and given one spelling."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from os.path import expanduser
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from fedro_flwr._util.words import show
from fedro_flwr.aggregators.registry import AUTO, choose_rule, make_rule, require_clients
from fedro_flwr.attacks.registry import ATTACKS
from fedro_flwr.compose.groups import ONLY_FOR, PARTS
from fedro_flwr.compose.origins import ORIGINS
from fedro_flwr.errors import UsageError, require
from fedro_flwr.settings import NO_ATTACK, Execution, Part, Resources, Settings
from fedro_flwr.settings.experiment import MOST_PER_ROUND
from fedro_flwr.settings.keys import keys, read
from fedro_flwr.settings.part import TARGET
from fedro_flwr.simulation.parts import attack_of, needs_of, rule_of
from fedro_flwr.simulation.step_size import initial_step
from fedro_flwr.tasks.kinds import kind_of
from fedro_flwr.user_code import Live

_OF_AN_ATTACK = "attack_start", "attack_period", "attack_noise", "attack_rename"


Lives = Mapping[str, Live]
"""What Python has handed over, by the names of the parts that stand for it."""


def read_settings(tree: Mapping[str, Any], lives: Lives) -> tuple[Settings, list[str]]:
    """The settings, and what their user should be warned of."""
    typed = _typed(tree, lives)
    s = _with_attack(_with_rule(typed))
    s = kind_of(s).check(s, needs_of(s))
    try:
        _check_counts(s)
    except UsageError as error:
        raise UsageError(f"{error}{f' (the data name {s.n} clients)' * (s.n != typed.n)}") from None
    if s.optimizer == "adam" and s.momentum:
        raise UsageError("optimizer=adam has its own momentum; leave out momentum=")
    if s.execution.log:
        require("tensorboard", extra="tensorboard")
    s = _without_idle_keys(s)
    initial_step(s)  # Theorem 5 has none for some rules
    s = replace(s, code={name: digest for part in s.parts for name, digest in part.code().items()})
    return s, _warnings(typed, s)


def _typed(tree: Mapping[str, Any], lives: Lives) -> Settings:
    """Each key in its own type and range."""
    nodes = {group: _node(group, tree[group]) for group in PARTS}
    resources = read(Resources, tree["resources"], "resources.")
    if (root := nodes["data"].pop("root", None)) is not None:
        root = Path(expanduser(str(root))).absolute()  # noqa: PTH111 (which leaves ~nobody alone)
        if not root.exists() and not resources.address:
            raise UsageError(f"data.root={root} does not exist")
    given = {name: tree[name] for name in keys(Execution)}
    execution = read(Execution, given, data_root=root, resources=resources)

    pre = tree["pre"] if isinstance(tree["pre"], list) else filter(None, [tree["pre"]])
    given = {name: tree[name] for name in keys(Settings)} | {"pre": tuple(map(str, pre))}
    parts = {group: _part(group, node) for group, node in nodes.items()}
    given |= {group: replace(part, live=lives.get(part.name)) for group, part in parts.items()}
    return read(Settings, given, execution=execution)


def _node(group: str, node: Any) -> dict[str, Any]:
    if not isinstance(node, Mapping):
        raise UsageError(f"choose {group} as {group}=NAME, or in a list of defaults")
    node = dict(node)
    if options := node.pop(ONLY_FOR, {}).get(node.get(TARGET) or node.get("name")):
        node = OmegaConf.to_container(OmegaConf.merge(options, node))
    return dict(node)


def _part(group: str, options: dict[str, Any]) -> Part:
    """A `_target_` takes the place of the name."""
    name = options.pop("name", None)
    if target := options.pop(TARGET, None):
        if "." not in str(target):
            raise UsageError(
                f"{group}.{TARGET} must be an import path like pkg.name, not {target!r}; "
                f"{group}= takes both our names and such paths"
            )
        return Part(str(target), options)
    if name is None:
        raise UsageError(f"the config of {group} needs a name or a {TARGET}")
    return Part(str(name), options)


def _with_rule(s: Settings) -> Settings:
    """Our rules carry their steps in the name, so `krum` with `pre=[nnm]` is `krum_nnm`."""
    named = make_rule(s.strategy.resolve(), s.pre, **s.strategy.arguments())
    rule, fhat = choose_rule(named, s.fhat)
    s = replace(s, fhat=AUTO if fhat is None else fhat)
    if rule is not named:
        return replace(s, strategy=Part(rule.name), pre=())
    if s.strategy.custom:
        return s
    members: list[Any] = [each for each in (rule.rule, *rule.pre) if is_dataclass(each)]
    defaults = {field.name: field.default for each in members for field in fields(each)}
    return replace(
        s, strategy=Part(rule.name, s.strategy.options).without_defaults(defaults), pre=()
    )


def _with_attack(s: Settings) -> Settings:
    if s.attack.name == NO_ATTACK.name:
        return replace(s, attack=NO_ATTACK)
    attack_of(s)  # a slip in its options is named even where nobody attacks
    attack = s.attack.checked("attack", s.attack.builder("attack", ATTACKS))
    return replace(s, attack=attack if s.f else NO_ATTACK)


def _check_counts(s: Settings) -> None:
    if s.per_round > s.n:
        raise UsageError(f"sample must be 1 to n={s.n}, not {s.sample}")
    if s.per_round > MOST_PER_ROUND:
        raise UsageError(
            f"a round can have at most {MOST_PER_ROUND:,} clients, not {s.per_round:,}; set sample="
        )
    require_clients(rule_of(s), s.estimate or 0, s.per_round)
    if 2 * s.f >= s.n:
        raise UsageError(
            f"f must be below n/2: with n={s.n}, f can be 0 to {(s.n - 1) // 2}, not {s.f}"
        )


def _without_idle_keys(s: Settings) -> Settings:
    attack, validates = attack_of(s), needs_of(s).validation != "none"
    theorem = s.schedule.startswith("theorem")
    matters = {
        **dict.fromkeys(_OF_AN_ATTACK, attack is not None),
        "missing": attack is not None and attack.may_stay_silent,
        "validation_size": validates,
        "validation_classes": validates,
        "server_lr": s.server != "avg",
        "server_momentum": s.server != "avg",
        "weights": rule_of(s).rule.sees_weights,
        "lr": not theorem,
        "smoothness": theorem,
        "beta": s.schedule == "theorem5_pl",
    }
    s = s.ignoring(*(name for name in matters if not matters[name]))
    s = replace(s, hold_out=needs_of(s).validation == "by_class")
    return replace(s, sample=None) if s.sample == s.n else s


def _warnings(typed: Settings, s: Settings) -> list[str]:
    warnings = ORIGINS.warnings(s)
    replaced = not s.strategy.custom and typed.strategy.name not in s.strategy.name
    if s.estimate is None and replaced and ORIGINS.given("strategy", "pre"):
        warnings.append("fhat=auto takes the place of the rule, so strategy and pre are ignored")
    if s.estimate is not None and s.estimate < min(s.f, s.per_round):
        warnings.append("fhat is below f: the rule guarantees nothing, and training may diverge")
    if typed.n != s.n and ORIGINS.given("n"):
        warnings.append(f"n={typed.n} has no effect: the data name {s.n} clients")
    if typed.weights != s.weights:
        warnings.append(f"{s.strategy.name} takes no context, so it runs with weights=equal")
    if typed.alpha != s.alpha:  # a folder's name and a report's columns still show it
        warnings.append(
            f"alpha has no effect on this partition, and is recorded as {show(s.alpha)}"
        )
    return warnings
