"""From a composed config to one experiment's settings, and what to warn their user of."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from os.path import expanduser
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from fedro_flwr._util.words import show
from fedro_flwr.compose.groups import OBJECT, ONLY_FOR, PARTS, UNCHOSEN
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import NO_ATTACK, Execution, Part, Resources, Settings
from fedro_flwr.settings.keys import keys, read
from fedro_flwr.settings.part import TARGET
from fedro_flwr.simulation.checks import checked, fitting
from fedro_flwr.simulation.parts import rule_of
from fedro_flwr.theory.sampling import Sampling
from fedro_flwr.user_code import UserObject

Objects = Mapping[str, UserObject]
"""The objects that were passed from Python, by the names that stand for them in the config."""

_WITH_OWN_WARNING = {"local_steps", "weights", "alpha"}
_NOTABLE_RISK = 0.1


def read_settings(
    tree: Mapping[str, Any], objects: Objects, on_command_line: Collection[str]
) -> tuple[Settings, Settings, list[str]]:
    """The settings as checked and as typed, and what their user should be warned of."""
    unset = [name for name in ("f", "fhat") if tree[name] is None]
    typed = _typed({**tree, **{name: keys(Settings)[name].default for name in unset}}, objects)
    if "f" in unset and not _asks_for_an_attack(tree, typed):
        typed, unset = replace(typed, f=0), [name for name in unset if name != "f"]
    is_calm = not typed.f or typed.attack.name == NO_ATTACK.name
    if "fhat" in unset and is_calm and _is_unchosen(tree, typed, "strategy") and not typed.pre:
        # The user has chosen neither an attack nor a defence, so the rule is FedAvg.
        weights = "size" if typed.weights == "auto" else typed.weights
        typed = replace(typed, strategy=Part("mean"), fhat=0, weights=weights)
    fitted = fitting(typed, unset)
    s = checked(fitted)
    warnings = _warnings(fitted, s, on_command_line)
    if changed := [k for k in unset if getattr(typed, k) != getattr(s, k) != "auto"]:
        taken = " and ".join(f"{name}={getattr(s, name)}" for name in changed)
        warnings.append(f"{s.n} clients are too few for the defaults, so this takes {taken}")
        warnings[-1] += "" if s.f else ", and nobody attacks"
    return s, fitted, warnings


def _is_unchosen(tree: Mapping[str, Any], typed: Settings, group: str) -> bool:
    return UNCHOSEN in tree[group] and getattr(typed, group) == keys(Settings)[group].default


def _asks_for_an_attack(tree: Mapping[str, Any], typed: Settings) -> bool:
    timing = {
        name: key
        for name, key in keys(Settings).items()
        if name.startswith(("attack_", "attacker_", "sample_attackers"))
    }
    is_timed = any(getattr(typed, name) != key.default for name, key in timing.items())
    return is_timed or not _is_unchosen(tree, typed, "attack")


def _typed(tree: Mapping[str, Any], objects: Objects) -> Settings:
    """The settings as typed. Only the type and the range of each single key are checked."""
    nodes = {group: _with_conditional_options(tree[group]) for group in PARTS}
    resources = read(Resources, tree["resources"], "resources.")
    if (root := nodes["data"].pop("root", None)) is not None:
        root = Path(expanduser(str(root))).absolute()  # noqa: PTH111 (Path's method may raise.)
        if not root.exists() and not resources.address:
            raise UsageError(f"data.root={root} does not exist")
    given = {name: tree[name] for name in keys(Execution)}
    execution = read(Execution, given, data_root=root, resources=resources)

    pre = tree["pre"] if isinstance(tree["pre"], list) else filter(None, [tree["pre"]])
    given = {name: tree[name] for name in keys(Settings)} | {"pre": tuple(map(str, pre))}
    for group, node in nodes.items():
        handed_over, part = node.pop(OBJECT, None), _part(group, node)
        given[group] = replace(part, instance=objects.get(handed_over or part.name))
    return read(Settings, given, execution=execution)


def _with_conditional_options(node: Any) -> dict[str, Any]:
    """A part's name and options, with those under `ONLY_FOR` that are meant for this choice."""
    node = {key: value for key, value in node.items() if key != UNCHOSEN}
    if options := node.pop(ONLY_FOR, {}).get(node.get(TARGET) or node.get("name")):
        node = OmegaConf.to_container(OmegaConf.merge(options, node))
    return dict(node)


def _part(group: str, options: dict[str, Any]) -> Part:
    """The part that a config describes. A `_target_` takes the place of the name."""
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


def _warnings(typed: Settings, s: Settings, on_command_line: Collection[str]) -> list[str]:
    warnings = []
    if s.estimate is not None and s.estimate < min(s.f, s.per_round) and rule_of(s).needs_fhat:
        warnings += _low_fhat_warnings(s, s.estimate)
    if typed.n != s.n and ("n" in on_command_line or typed.n != keys(Settings)["n"].default):
        warnings.append(f"n={typed.n} has no effect: the data name {s.n} clients")
    if "local_steps" in on_command_line and s.local_epochs:
        warnings.append("local_steps has no effect beside local_epochs; add local_epochs=null")
    for name in sorted(s.idle.intersection(on_command_line) - _WITH_OWN_WARNING):
        if getattr(typed, name) != getattr(s, name):
            is_natural = s.partition == "natural" and name in ("sizes", "examples", "lone_class")
            why = ": the data name their clients" if is_natural else " on this run"
            warnings.append(f"{name} has no effect{why}")
    if typed.weights not in ("auto", s.weights):
        warnings.append(f"{s.strategy.name} takes no context, so it runs with weights=equal")
    if typed.alpha != s.alpha:  # A folder's name and a report's columns still show alpha.
        warnings.append(
            f"alpha has no effect on this partition, and is recorded as {show(s.alpha)}"
        )
    return warnings


def _low_fhat_warnings(s: Settings, fhat: int) -> list[str]:
    """A sample seldom holds all the attackers, so with sampling an f̂ below f may be enough."""
    if s.sample is None or s.sample_attackers is not None:
        key = "f" if s.sample is None else "sample_attackers"
        words = f"fhat is below {key}: the rule guarantees nothing, and training may diverge"
        return [words] if fhat < getattr(s, key) else []
    risk = 1 - Sampling(s.n, s.f, s.sample, s.rounds, confidence=1).coverage(fhat)
    words = f"the chance is {risk:.0%} that a round samples more attackers than fhat"
    return [f"{words}, and training may then diverge"] if risk > _NOTABLE_RISK else []
