"""The valid range of every setting, alone and together."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from fedro_flwr.aggregators.auto import Auto
from fedro_flwr.aggregators.contract import Chain
from fedro_flwr.aggregators.registry import make_rule, require_clients
from fedro_flwr.errors import UsageError, fraction, normalise, positive, unknown, whole
from fedro_flwr.reporting.options import read_options
from fedro_flwr.settings import Settings

Check = Callable[[str, Any], Any]
"""From a key and its value to the value in its proper type. Raises UsageError."""


def choice(*options: Any) -> Check:
    def check(name: str, value: Any) -> Any:
        plain = normalise(value) if isinstance(value, str) else value
        if plain not in options:
            listed = ", ".join(str(option).lower() for option in options)
            raise UsageError(f"{name} must be one of {listed}, not {value!r}")
        return options[options.index(plain)]

    return check


def _optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _or_zero(name: str, value: Any) -> float:
    if isinstance(value, int | float) and value < 0:
        raise UsageError(f"{name} must be at least 0, not {value!r}")
    return 0.0 if value == 0 else positive(name, value)


def _fhat(name: str, value: Any) -> int | str:
    if isinstance(value, str) and normalise(value) == "auto":
        return "auto"
    return whole(f"{name}, unless it is auto,", value)


def _device(name: str, value: Any) -> str:
    plain = normalise(str(value)).replace("gpu", "cuda")
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", plain):
        raise UsageError(f"{name} must be auto, cpu, cuda or cuda:N, not {value!r}")
    return plain


_count = partial(whole, least=1)

SCIENCE: dict[str, Check] = {
    "n": _count,
    "f": whole,
    "fhat": _fhat,
    "alpha": positive,
    "seed": whole,
    "partition": choice("dirichlet", "iid", "validation"),
    "sample": _optional(_count),
    "attack_start": _count,
    "missing": choice("byzantine", "honest"),
    "validation_size": _count,
    "validation_classes": _optional(_count),
    "rounds": _count,
    "local_steps": _count,
    "batch_size": _optional(_count),
    "lr": positive,
    "schedule": choice("constant", "paper", "theorem5", "theorem5_pl"),
    "smoothness": positive,
    "beta": lambda name, value: fraction(name, positive(name, value)),
    "weight_decay": _or_zero,
    "momentum": fraction,
    "precision": choice("full", "mixed"),
    "output": choice("last", "random"),
}
EXECUTION: dict[str, Check] = {
    "engine": choice("local", "ray"),
    "device": _device,
    "stack": choice("auto", True, False),
    "eval_every": _count,
    "checkpoint_seconds": _or_zero,
}
RESOURCES: dict[str, Check] = {
    "cpus": positive,
    "gpus": _optional(_or_zero),
    "max_cpus": _optional(positive),
    "max_gpus": _optional(_or_zero),
    "address": _optional(lambda name, value: str(value)),
    "retries": whole,
}


def values(
    tree: Mapping[str, Any], checks: Mapping[str, Check], prefix: str = ""
) -> dict[str, Any]:
    for key in sorted(tree.keys() - checks.keys()):
        raise unknown("key", prefix + key, [prefix + known for known in checks])
    return {key: checks[key](prefix + key, value) for key, value in tree.items()}


def counts(s: Settings) -> None:
    """The numbers of clients against each other and the rule's condition."""
    if s.per_round > s.n:
        raise UsageError(f"sample must be 1 to n={s.n}, not {s.sample}")
    if s.fhat == "auto":
        require_clients(Chain("fhat=auto", Auto()), 0, s.per_round)
    else:
        rule = make_rule(s.strategy.resolve(), s.pre, **s.strategy.arguments())
        require_clients(rule, s.fhat, s.per_round)
    if 2 * s.f >= s.n:
        raise UsageError(
            f"f must be below n/2: with n={s.n}, f can be 0 to {(s.n - 1) // 2}, not {s.f}"
        )


def task(s: Settings) -> None:
    if s.data.name == "quadratic" and (s.needs_validation or s.attack.name == "label_flip"):
        raise UsageError("data=quadratic has no labels to flip and no validation set for fhat=auto")


def report(options: Mapping[str, Any], s: Settings) -> dict[str, Any]:
    """A slip here would otherwise show only once the whole sweep has run."""
    given = {key: value for key, value in options.items() if value is not None}
    axes = " ".join(str(given.get(axis, "")) for axis in ("rows", "columns"))
    part_options = re.findall(r"\w+\.[\w.]+", axes)  # which other cells may set
    read_options(given, {}, [*s.identity(), *part_options])
    return given
