"""What a search has found, as redteam.json holds it and as the command says it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from fedro_flwr._util.words import count, show
from fedro_flwr.search.target import Keys
from fedro_flwr.search.words import brief, in_words
from fedro_flwr.settings.metrics import ACCURACY, Metric
from fedro_flwr.store.journal import Outcome

_TITLES = {"calm": "no attack", "named": "worst named attack", "composed": "worst composed attack"}


class Attempt(NamedTuple):
    attack: Keys
    outcome: Outcome


class Confirmed(NamedTuple):
    """An attack on the seeds that the search did not see."""

    attack: Keys
    own: list[Outcome]
    oracle: list[Outcome]

    def to_json(self) -> dict[str, Any]:
        return {
            "attack": self.attack,
            "mean": _mean(self.own),
            "oracle": _mean(self.oracle),
            "by_seed": [each.final for each in self.own],
            "oracle_by_seed": [each.final for each in self.oracle],
        }


@dataclass(frozen=True)
class Verdict:
    metric: Metric
    seeds: list[int]
    confirmed: dict[str, Confirmed]  # by kind: calm, named and composed
    tried: dict[str, list[Attempt]]

    @property
    def worst(self) -> Confirmed:
        def merit(each: Confirmed) -> float:
            return -math.inf if (mean := _mean(each.own)) is None else self.metric.sign * mean

        return min((each for kind, each in self.confirmed.items() if kind != "calm"), key=merit)

    def to_json(self) -> dict[str, Any]:
        worst, oracle = _mean(self.worst.own), _mean(self.worst.oracle)
        is_accuracy = self.metric.name == ACCURACY.name
        return {
            "worst_accuracy": worst if is_accuracy else None,
            "oracle_accuracy": oracle if is_accuracy else None,
            "trials": len(self.tried["composed"]),
            "metric": self.metric.name,
            "worst": worst,
            "oracle": oracle,
            "attack": self.worst.attack,
            "description": in_words(self.worst.attack),
            "seeds": self.seeds,
            "warnings": [*self.warnings()],
            "confirmed": {kind: each.to_json() for kind, each in self.confirmed.items()},
            "tried": [
                {"kind": kind, "attack": attack, **outcome._asdict()}
                for kind, attempts in self.tried.items()
                for attack, outcome in attempts
            ],
        }

    def lines(self) -> Iterator[str]:
        yield f"The {self.metric.label}, as the mean of seeds {show(self.seeds).strip('[]')}:"
        yield f"  {'':24}{'the rule':>12}{'the oracle':>12}"
        for kind in filter(self.confirmed.__contains__, _TITLES):
            attack, own, oracle = self.confirmed[kind]
            values = "".join(f"{self._show(_mean(each)):>12}" for each in (own, oracle))
            name = f"   {brief(attack)}" if kind == "named" else ""
            yield f"  {_TITLES[kind]:24}{values}{name}"
        yield ""
        yield f"The worst attack found {self._cost()}. {in_words(self.worst.attack)}"

    def warnings(self) -> Iterator[str]:
        """An attack that stops the run has no score, but may be the worst of all."""
        attempts = [each for attempts in self.tried.values() for each in attempts]
        attempts += [Attempt(each.attack, x) for each in self.confirmed.values() for x in each.own]
        failures: dict[str, list[Keys]] = {}
        for attack, outcome in attempts:
            if outcome.error:
                failures.setdefault(outcome.error, []).append(attack)
        for error, attacks in failures.items():
            yield f"{count(len(attacks), 'run')} failed, first under {brief(attacks[0])}: {error}"

    def _cost(self) -> str:
        own, oracle = _mean(self.worst.own), _mean(self.worst.oracle)
        if own is None or oracle is None:
            return "leaves no model that can be scored"
        gap = self.metric.sign * (oracle - own)
        amount = f"{100 * abs(gap):.1f} points" if self.metric.percent else f"{abs(gap):.3g}"
        return f"leaves the rule {amount} {'behind' if gap >= 0 else 'ahead of'} the oracle"

    def _show(self, value: float | None) -> str:
        return "none" if value is None else self.metric.show(value)


def _mean(outcomes: Sequence[Outcome]) -> float | None:
    values = [each.final for each in outcomes if each.final is not None]
    return fmean(values) if len(values) == len(outcomes) else None
