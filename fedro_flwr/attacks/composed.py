from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from fedro_flwr._util.draws import generator
from fedro_flwr._util.flat import Layer
from fedro_flwr._util.options import Index, Number, Positive
from fedro_flwr.attacks._places import Place, mask
from fedro_flwr.attacks._spread import across, centred, deviation, norms, unit
from fedro_flwr.attacks.function import FunctionAttack

Heading: TypeAlias = Literal[
    "against_mean",
    "ascent",
    "blind_spot",
    "one_class",
    "shrink",
    "grow",
    "fixed_noise",
    "noise",
    "deviation",
]
Disguise: TypeAlias = Literal["none", "noise", "fixed", "rotating"]
Team: TypeAlias = Literal["alike", "apart"]

# The longest shrinking push, in lengths of the weights. A much longer push would make them grow.
_MOST_SHRINKING = 3


def composed(
    honest: np.ndarray,
    *,
    f: int,
    w: np.ndarray,
    layers: Sequence[Layer],
    t: int,
    rng: np.random.Generator,
    gradient: np.ndarray | None = None,
    validation_gradient: np.ndarray | None = None,
    class_gradient: Callable[[int], np.ndarray] | None = None,
    direction: Heading = "against_mean",
    second: Heading | None = None,
    mix: Number = 0.5,
    target: Index = 0,
    where: Place = "all",
    reach: Positive = 1.0,
    disguise: Disguise = "none",
    cover: Number = -1.0,
    team: Team = "alike",
) -> np.ndarray:
    """The honest mean, a push of `reach` honest radii, and a disguise. The red team picks these.

    The push goes in `direction`, plus `mix` times `second`, in the arrays that `where` names. If
    the team is `apart`, each attacker pushes on a part of those coordinates that is its own. Each
    then adds `cover` times a different honest client's offset, or noise as long as one.
    """
    mean, offsets = centred(honest)
    radius, inside = float(np.median(norms(offsets))), mask(where, layers)

    def heading(name: Heading) -> np.ndarray:
        if name in ("ascent", "blind_spot"):
            assert gradient is not None
            if name == "ascent" or validation_gradient is None:
                return gradient
            return across(gradient * inside, validation_gradient * inside)
        if name == "one_class":
            assert class_gradient is not None
            return class_gradient(target)
        if name in ("noise", "fixed_noise"):
            source = rng if name == "noise" else generator(0, "fixed noise")
            return source.standard_normal(len(w), np.float32)
        if name in ("shrink", "grow"):
            return -w if name == "shrink" else w
        return -mean if name == "against_mean" else -deviation(offsets)

    way = unit(heading(direction) * inside.astype(float))
    if second:
        way = unit(way + mix * unit(heading(second) * inside.astype(float)))
    length = reach * radius
    if direction == "shrink":
        length = min(length, _MOST_SHRINKING * float(norms(w[inside].astype(float))))

    members = np.arange(f)
    if team == "apart":
        owners = generator(0, "team").integers(f, size=len(w))
        way = np.array([unit(way * (owners == k)) for k in members])
    sent = mean + length * way
    if disguise == "noise":
        noise = rng.standard_normal((f, len(w)), np.float32)
        sent = sent + cover * radius / np.sqrt(len(w)) * noise
    elif disguise != "none":
        turn = t * f if disguise == "rotating" else 0
        sent = sent + cover * offsets[(members + turn) % len(offsets)]
    return sent.astype(honest.dtype)


class Composed(FunctionAttack):
    """The attack asks only for the gradients that its directions take."""

    def __post_init__(self) -> None:
        headings = {self.option("direction"), self.option("second")}
        takers = {
            "gradient": {"ascent", "blind_spot"},
            "validation_gradient": {"blind_spot"},
            "class_gradient": {"one_class"},
        }
        self.needs -= {name for name in takers if headings.isdisjoint(takers[name])}
        super().__post_init__()
