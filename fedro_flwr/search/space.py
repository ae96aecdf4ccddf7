"""The composed attacks that the search can try, and those that it begins with."""

from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from fedro_flwr.attacks._places import Place
from fedro_flwr.attacks.composed import Disguise, Heading, Team
from fedro_flwr.search.target import Keys, Target

Point: TypeAlias = dict[str, Any]
"""A value for every part of an attack, even for those that the other parts make idle."""

_NONE = "none"
_MOST_CLASSES = 100  # The most classes among which an attack may single one out.
_PLAIN: Point = {
    **{"second": _NONE, "mix": 0.5, "target": 0, "where": "all", "reach": 1.5},
    **{"disguise": _NONE, "cover": -1.0, "team": "alike", "timing": "throughout", "claim": 100.0},
}
# The first trials take the main directions, with attackers who do not look like a team.
_OPENINGS: list[Point] = [
    {"direction": "shrink", "where": "normalised", "team": "apart"},
    {"direction": "ascent", "team": "apart"},
    {"direction": "against_mean", "disguise": "fixed"},
    {"direction": "one_class", "team": "apart"},
    {"direction": "shrink", "where": "normalised", "disguise": "fixed", "reach": 1.1},
    {"direction": "ascent", "disguise": "fixed"},
    {"direction": "against_mean", "team": "apart", "reach": 3.0},
    {"direction": "blind_spot", "team": "apart"},
    {"direction": "fixed_noise", "where": "vectors", "disguise": "noise"},
    {"direction": "deviation", "disguise": "rotating"},
]


@dataclass(frozen=True)
class Space:
    distributions: dict[str, BaseDistribution]
    openings: list[Point]
    timings: dict[str, Keys]

    @staticmethod
    def of(target: Target, classes: int) -> "Space":
        """The attacks that suit the target. If `classes` is 0, none singles out a class."""
        s, timings = target.settings, target.timings()
        lacking = {"blind_spot": not s.hold_out, "one_class": not classes}
        headings = [each for each in get_args(Heading) if not lacking.get(each)]
        distributions: dict[str, BaseDistribution] = {
            "direction": CategoricalDistribution(headings),
            "second": CategoricalDistribution([_NONE, *headings]),
            "mix": FloatDistribution(-1, 1),
            "target": CategoricalDistribution(range(min(classes or 1, _MOST_CLASSES))),
            "where": CategoricalDistribution(get_args(Place)),
            "reach": FloatDistribution(0.3, 10, log=True),
            "disguise": CategoricalDistribution(get_args(Disguise)),
            "cover": FloatDistribution(-1.5, 1.5),
            "team": CategoricalDistribution(get_args(Team)),
            "timing": CategoricalDistribution([*timings]),
        }
        if s.weights == "declared":
            distributions["claim"] = FloatDistribution(1, 1000, log=True)
        openings = [
            {name: (_PLAIN | each)[name] for name in distributions}
            for each in _OPENINGS
            if each["direction"] in headings
        ]
        return Space(distributions, openings, timings)

    def keys(self, point: Point) -> Keys:
        """Amounts are rounded to two digits, since a run cannot tell finer ones apart."""
        point = {k: float(f"{v:.2g}") if isinstance(v, float) else v for k, v in point.items()}
        options = {f"attack.{k}": point[k] for k in active(point) if k not in ("timing", "claim")}
        options = {key: value for key, value in options.items() if value != _NONE}
        claim = {"attack_claim": point["claim"]} if "claim" in point else {}
        return {"attack": "composed", **options, **self.timings[point["timing"]], **claim}


def active(point: Point) -> list[str]:
    """The names of the point's parts that have an effect."""
    idle = {
        "second": point["second"] == point["direction"],
        "mix": point["second"] in (_NONE, point["direction"]),
        "target": "one_class" not in (point["direction"], point["second"]),
        "cover": point["disguise"] == _NONE,
    }
    return [name for name in point if not idle.get(name)]
