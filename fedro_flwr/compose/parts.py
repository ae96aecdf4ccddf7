"""The rule, attack, data and model of a tree: checked, and without options that are the default."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from inspect import Parameter, signature
from typing import Any

from fedro_flwr.aggregators import make_rule
from fedro_flwr.attacks.registry import make_attack
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.settings import Execution, Part

AUTO, NO_ATTACK = Part("auto"), Part("none")


def strategy(node: Any, pre: Any) -> tuple[Part, tuple[str, ...]]:
    """Our rules carry their steps in the name, so `krum` with `pre=[nnm]` is `krum_nnm`."""
    part = _part("strategy", node)
    steps = [str(step) for step in pre] if isinstance(pre, list) else [str(pre)] if pre else []
    rule = make_rule(part.resolve(), steps, **part.arguments())
    if part.custom:
        return part, tuple(steps)
    members: list[Any] = [member for member in (rule.rule, *rule.pre) if is_dataclass(member)]
    defaults = {field.name: field.default for member in members for field in fields(member)}
    return Part(rule.name, _changed(part.options, defaults)), ()


def attack(node: Any) -> Part:
    part = _part("attack", node)
    if part.name == NO_ATTACK.name:
        return NO_ATTACK
    return _bound("attack", part, make_attack(part.resolve(), **part.arguments()).function)


def model(node: Any) -> Part:
    part = _part("model", node)
    if not part.custom and not part.options and part.name in ("mlp", "cnn", "resnet20"):
        return part  # the usual case is settled without loading torch
    from fedro_flwr.tasks.models import MODELS

    return _bound("model", part, _builder("model", part, MODELS), ("input_shape", "classes"))


def data(node: Any, execution: Execution) -> Part:
    from fedro_flwr.tasks.data.catalogue import DATA
    from fedro_flwr.tasks.data.folders import SUFFIXES
    from fedro_flwr.tasks.data.tree import fingerprint

    part, root = _part("data", node), execution.data_root
    if root and not root.exists() and not execution.resources.address:
        raise UsageError(f"data.root={root} does not exist")
    if part.name == "quadratic":
        from fedro_flwr.tasks.quadratic import Quadratic

        return _bound("data", part, Quadratic, ("n", "f", "fhat"))
    if root and part.name == "digits":
        raise UsageError(
            "data=digits takes no data.root; choose the data set too, as in data=mnist"
        )
    if not part.custom and not isinstance(augment := part.options.get("augment", True), bool):
        raise UsageError(f"data.augment must be true or false, not {augment!r}")
    part = _bound("data", part, _builder("data", part, DATA), ("root",))
    if part.name != "folder":
        return part
    if root is None:
        raise UsageError("data=folder needs data.root=, with one folder of images per class")
    return Part(part.name, {**part.options, "contents": fingerprint(root, suffixes=SUFFIXES)})


def _part(group: str, node: Any) -> Part:
    """A `_target_` takes the place of the name."""
    options = dict(node) if isinstance(node, Mapping) else {}
    if target := options.pop("_target_", None):
        if "." not in str(target):
            raise UsageError(
                f"{group}._target_ must be an import path like pkg.name, not {target!r}"
            )
        options.pop("name", None)
        return Part(str(target), options)
    if "name" not in options:
        raise UsageError(f"the config of {group} needs a name or a _target_")
    return Part(str(options.pop("name")), options)


def _builder(group: str, part: Part, ours: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    if part.custom:
        if not callable(builder := part.resolve()):
            raise UsageError(f"{group}._target_ must be a function or a class: {part.name} is not")
        return builder
    if part.name not in ours:
        raise unknown(group, part.name, ours)
    return ours[part.name]


def _bound(group: str, part: Part, builder: Any, supplied: tuple[str, ...] = ()) -> Part:
    """Check the options against the builder's signature."""
    parameters = signature(builder).parameters
    if not any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values()):
        known = [f"{group}.{name}" for name in parameters if part.custom or name not in supplied]
        for key in sorted({f"{group}.{name}" for name in part.options} - set(known)):
            raise unknown("key", key, [*known, *(["data.root"] if group == "data" else [])])
    if part.custom:  # a user's defaults may change, so what was given is kept
        return part
    return Part(part.name, _changed(part.options, {k: p.default for k, p in parameters.items()}))


def _changed(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The options that differ from their defaults, with 2.0 written as 2."""
    changed = {key: value for key, value in options.items() if value != defaults.get(key, ...)}
    return {k: int(v) if isinstance(v, float) and v.is_integer() else v for k, v in changed.items()}
