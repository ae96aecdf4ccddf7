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

    @property
    def scored(self) -> list[tuple[Outcome, Outcome]]:
        """The rule's and the oracle's outcomes, for each seed on which neither failed."""
        pairs = zip(self.own, self.oracle, strict=True)
        return [pair for pair in pairs if all(each.has_result for each in pair)]

    @property
    def means(self) -> tuple[float | None, float | None]:
        """The rule's and the oracle's mean scores. None where a model has no finite score."""
        return _mean([own for own, _ in self.scored]), _mean([other for _, other in self.scored])

    def to_json(self) -> dict[str, Any]:
        return {
            "attack": self.attack,
            "mean": self.means[0],
            "oracle": self.means[1],
            "by_seed": [each.final for each in self.own],
            "oracle_by_seed": [each.final for each in self.oracle],
        }


@dataclass(frozen=True)
class Verdict:
    metric: Metric
    seeds: list[int]
    confirmed: dict[str, Confirmed]  # The keys are the kinds: calm, named and composed.
    tried: dict[str, list[Attempt]]
    failures: dict[str, list[str]]  # The labels of the failed runs, by their error.

    @property
    def worst(self) -> Confirmed:
        def merit(each: Confirmed) -> float:
            return -math.inf if (mean := each.means[0]) is None else self.metric.sign * mean

        attacks = (each for kind, each in self.confirmed.items() if kind != "calm" and each.scored)
        return min(attacks, key=merit)

    def to_json(self) -> dict[str, Any]:
        worst, oracle = self.worst.means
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
            values = "".join(f"{self._show(mean):>12}" for mean in self.confirmed[kind].means)
            name = f"   {brief(self.confirmed[kind].attack)}" if kind == "named" else ""
            yield f"  {_TITLES[kind]:24}{values}{name}"
        yield ""
        yield self.conclusion

    @property
    def conclusion(self) -> str:
        sentences = [f"The worst attack found {self._cost()}.", in_words(self.worst.attack)]
        if any(each.status == "frozen" for each in self.worst.own):
            sentences.append("Under it the rule gives no result, and the model stays untrained.")
        if failed := sum(map(len, self.failures.values())):
            sentences.append(f"Perhaps worse: {count(failed, 'run')} ended in an error.")
        return " ".join(sentences)

    def warnings(self) -> Iterator[str]:
        """An attack that stops the run has no score, but may be the worst of all."""
        for error, labels in self.failures.items():
            yield f"{count(len(labels), 'run')} failed, first under {labels[0]}: {error}"

    def _cost(self) -> str:
        own, oracle = self.worst.means
        if own is None or oracle is None:
            return "leaves no model that can be scored"
        gap = self.metric.sign * (oracle - own)
        amount = f"{100 * abs(gap):.1f} points" if self.metric.percent else f"{abs(gap):.3g}"
        return f"leaves the rule {amount} {'behind' if gap >= 0 else 'ahead of'} the oracle"

    def _show(self, value: float | None) -> str:
        return "none" if value is None else self.metric.show(value)


def _mean(outcomes: Sequence[Outcome]) -> float | None:
    values = [each.final for each in outcomes if each.final is not None]
    return fmean(values) if values and len(values) == len(outcomes) else None
