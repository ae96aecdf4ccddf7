"""From a composed config to one experiment's settings, and what to warn their user of."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from os.path import expanduser
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from fedro_flwr._util.words import show
from fedro_flwr.compose.groups import OBJECT, ONLY_FOR, PARTS
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Execution, Part, Resources, Settings
from fedro_flwr.settings.keys import keys, read
from fedro_flwr.settings.part import TARGET
from fedro_flwr.simulation.checks import checked, fitting
from fedro_flwr.simulation.parts import rule_of
from fedro_flwr.user_code import UserObject

Objects = Mapping[str, UserObject]
"""What Python has handed over, by the names of the parts that stand for it."""


def read_settings(
    tree: Mapping[str, Any], objects: Objects, on_command_line: Collection[str]
) -> tuple[Settings, Settings, list[str]]:
    """The settings as checked and as typed, and what their user should be warned of."""
    unset = [name for name in ("f", "fhat") if tree[name] is None]
    typed = _typed({**tree, **{name: keys(Settings)[name].default for name in unset}}, objects)
    fitted = fitting(typed, unset)
    s = checked(fitted)
    warnings = _warnings(fitted, s, on_command_line)
    if changed := [k for k in unset if getattr(typed, k) != getattr(s, k) != "auto"]:
        taken = " and ".join(f"{name}={getattr(s, name)}" for name in changed)
        warnings.append(f"{s.n} clients are too few for the defaults, so this takes {taken}")
        warnings[-1] += "" if s.f else ", and nobody attacks"
    return s, fitted, warnings


def _typed(tree: Mapping[str, Any], objects: Objects) -> Settings:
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
    for group, node in nodes.items():
        handed_over, part = node.pop(OBJECT, None), _part(group, node)
        given[group] = replace(part, instance=objects.get(handed_over or part.name))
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


def _warnings(typed: Settings, s: Settings, on_command_line: Collection[str]) -> list[str]:
    def chosen(key: str) -> bool:
        return key in on_command_line or getattr(typed, key) != keys(Settings)[key].default

    warnings = []
    is_low = s.estimate is not None and s.estimate < min(s.f, s.per_round)
    if is_low and rule_of(s).needs_fhat:
        warnings.append("fhat is below f: the rule guarantees nothing, and training may diverge")
    if typed.n != s.n and chosen("n"):
        warnings.append(f"n={typed.n} has no effect: the data name {s.n} clients")
    for name in ("sizes", "examples", "lone_class"):
        if name in on_command_line and name in s.idle and s.partition == "natural":
            warnings.append(f"{name} has no effect: the data name their clients")
    if "local_steps" in on_command_line and s.local_epochs:
        warnings.append("local_steps has no effect beside local_epochs; add local_epochs=null")
    if typed.weights not in ("auto", s.weights):
        warnings.append(f"{s.strategy.name} takes no context, so it runs with weights=equal")
    if typed.alpha != s.alpha:  # a folder's name and a report's columns still show it
        warnings.append(
            f"alpha has no effect on this partition, and is recorded as {show(s.alpha)}"
        )
    return warnings
