"""What an experiment is, and how it is carried out. docs/running.md explains every key."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from fedro_flwr.errors import UsageError


@dataclass(frozen=True)
class Part:
    """A rule, attack, data set or model: one of ours by name, or a user's by import path."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)  # those that are not the default

    @property
    def custom(self) -> bool:
        return "." in self.name

    def resolve(self) -> Any:
        """The user's object, or else our name."""
        try:
            return resolve_name(self.name) if self.custom else self.name
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"cannot import _target_ {self.name!r}: {error}") from error

    def arguments(self) -> dict[str, Any]:
        """The options, with any `_target_` among them built, as Hydra would."""
        return {key: _instantiate(value) for key, value in self.options.items()}


def _instantiate(value: Any) -> Any:
    if isinstance(value, list):
        return [_instantiate(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    built = {key: _instantiate(item) for key, item in value.items()}
    return Part(built.pop("_target_")).resolve()(**built) if "_target_" in built else built


@dataclass(frozen=True)
class Resources:
    """What Ray may use. None means: as much as there is."""

    cpus: float = 1  # per actor
    gpus: float | None = None  # per actor. None: 1 if there is any GPU
    max_cpus: float | None = None
    max_gpus: float | None = None
    address: str | None = None  # of a cluster to join
    retries: int = 2  # of a cell that crashed, since its last checkpoint


@dataclass(frozen=True)
class Execution:
    """Choices that change a result by rounding at most. A run may resume under others."""

    engine: Literal["local", "ray"] = "local"
    device: str = "auto"
    stack: bool | Literal["auto"] = "auto"
    eval_every: int = 1
    checkpoint_seconds: float = 1.0
    data_root: Path | None = None
    resources: Resources = Resources()


@dataclass(frozen=True)
class Settings:
    """One experiment.

    A cell is named by the values that differ from the defaults here. So these defaults never
    change, and a new setting must default to the old behaviour.
    """

    strategy: Part = Part("cwtm")
    pre: tuple[str, ...] = ()  # in front of a user's rule; ours carry their steps in the name
    attack: Part = Part("gaussian")
    n: int = 16
    f: int = 4
    fhat: int | Literal["auto"] = 4
    alpha: float = 1.0
    seed: int = 0

    data: Part = Part("digits")
    model: Part = Part("mlp")
    partition: Literal["dirichlet", "iid", "validation"] = "dirichlet"
    sample: int | None = None
    attack_start: int = 1
    missing: Literal["byzantine", "honest"] = "byzantine"
    validation_size: int = 100
    validation_classes: int | None = None

    rounds: int = 60
    local_steps: int = 5
    batch_size: int | None = 32
    lr: float = 0.01
    schedule: Literal["constant", "paper", "theorem5", "theorem5_pl"] = "constant"
    smoothness: float = 1.0
    beta: float = 0.5
    weight_decay: float = 0.0
    momentum: float = 0.0
    precision: Literal["full", "mixed"] = "full"
    output: Literal["last", "random"] = "last"

    execution: Execution = Execution()

    @property
    def per_round(self) -> int:
        return self.sample or self.n

    @property
    def needs_validation(self) -> bool:
        return (
            self.fhat == "auto" or self.partition == "validation" or self.attack.name == "insider"
        )

    def identity(self) -> dict[str, Any]:
        """Everything but `execution`, as plain values under their command-line keys."""
        flat: dict[str, Any] = {}
        for key in (each.name for each in fields(self) if each.name != "execution"):
            value = getattr(self, key)
            if isinstance(value, Part):
                flat[key] = value.name
                flat |= {f"{key}.{name}": value.options[name] for name in sorted(value.options)}
            else:
                flat[key] = list(value) if isinstance(value, tuple) else value
        return flat
