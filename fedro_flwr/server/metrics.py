"""What the sites report, pooled as FedAvg would, and by medians.

Metrics are reports, and the model is the thing defended. A mean is the truth while every site is
honest, but one liar can move it. So whatever acts on a metric takes the median.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from fedro_flwr._util.words import escape
from fedro_flwr.server.record import PREFIX
from fedro_flwr.server.replies import Reply

Metrics: TypeAlias = dict[str, Any]
Configs: TypeAlias = dict[str, Metrics]

# The limits for one reply's metrics. A value is a number or a character.
MOST_KEYS, MOST_VALUES = 10_000, 500_000
RECORDED_KEYS, RECORDED_VALUES = 50, 1_000  # The limits for the metrics in a site's record.


@dataclass(frozen=True)
class Reports:
    """A key is pooled if a majority of the sites report it with one kind of value."""

    metrics: list[Metrics]  # Each site's metrics, with control characters escaped.
    examples: list[float]  # Each site's number of examples.
    complete: list[bool]  # Whether each site has a usable value for every key that is pooled.
    means: Metrics  # The means, weighted by the examples.
    medians: Metrics  # The medians. They and the means also hold texts on which a majority agrees.
    configs: Sequence[Configs] = ()  # Each site's ConfigRecords, escaped as its metrics are.

    @staticmethod
    def of_replies(replies: Sequence[Reply]) -> "Reports":
        pooled = Reports.of([x.metrics for x in replies], [x.examples for x in replies])
        configs = [{escape(k): _escaped(own) for k, own in x.configs.items()} for x in replies]
        return replace(pooled, configs=configs)

    @staticmethod
    def of(sent: Sequence[Mapping[str, object]], declared: Sequence[Any]) -> "Reports":
        """Pool the metrics. An invalid count of examples is 0, and if all are 0, each is 1."""
        examples = [k if is_number(k) and k > 0 else 0 for k in declared]
        examples = examples if any(examples) else [1] * len(sent)
        metrics = [*map(_escaped, sent)]
        columns: dict[tuple[str, object], dict[int, Any]] = defaultdict(dict)
        for site, own in enumerate(metrics):
            for key, value in own.items():
                if kind := _kind(value):
                    columns[key, kind][site] = value

        complete, means, medians = set(range(len(sent))), {}, {}
        for (key, kind), column in columns.items():
            if 2 * len(column) <= len(sent):
                continue
            complete &= column.keys()
            if kind in (str, bytes):
                text, votes = Counter(column.values()).most_common(1)[0]
                if 2 * votes > len(sent):
                    means[key] = medians[key] = text
            else:
                values = np.array([*column.values()], float)
                means[key] = _mean(values, [examples[site] for site in column])
                # Halving avoids overflow.
                medians[key] = (2 * np.median(values / 2, axis=0)).tolist()
        return Reports(metrics, examples, [k in complete for k in range(len(sent))], means, medians)

    def filled(self) -> list[Metrics]:
        """Each site's values for the keys that are pooled, and the median where it has none."""
        return [
            {k: own[k] if _kind(own.get(k)) == _kind(x) else x for k, x in self.medians.items()}
            for own in self.metrics
        ]

    def agreed_configs(self) -> Configs:
        """The entries of the sites' ConfigRecords that a majority sent with the same value."""
        sent = [
            (name, *entry) for own in self.configs for name in own for entry in own[name].items()
        ]
        votes, agreed = Counter(map(repr, sent)), defaultdict[str, Metrics](dict)
        for name, key, value in sent:
            if 2 * votes[repr((name, key, value))] > len(self.configs):
                agreed[name][key] = value
        return dict(agreed)

    def with_medians(self, metrics: Metrics) -> Metrics:
        """These metrics, and the median of each number that was pooled as `KEY_median`."""
        numbers = {k: v for k, v in self.medians.items() if isinstance(v, float | list)}
        return {f"{key}_median": value for key, value in numbers.items()} | metrics


def within_limits(reply: Reply) -> Reply:
    """The reply, without its metrics if they are too large."""
    records = reply.metrics, *reply.configs.values()
    sizes = (_size(key) + _size(value) for each in records for key, value in each.items())
    if sum(map(len, records)) <= MOST_KEYS and sum(sizes) <= MOST_VALUES:
        return reply
    limits = f"over {MOST_KEYS:,} keys, or {MOST_VALUES:,} values or letters"
    return replace(reply, metrics={}, configs={}, note=f"its metrics were dropped: {limits}")


def for_the_record(reply: Reply) -> Metrics:
    """A reply's loss and metrics as they came, as far as they fit: numbers first, then the rest."""
    sent = {**reply.metrics, **({} if reply.loss is None else {"loss": reply.loss})}
    kept, room = Metrics(), RECORDED_VALUES
    for key in sorted(sent, key=lambda key: _size(sent[key])):
        size = _size(key) + _size(sent[key])
        if isinstance(key, str) and size <= room and len(kept) < RECORDED_KEYS:
            kept[key], room = sent[key], room - size
    return {key: kept[key] for key in sent if key in kept}


def _size(item: object) -> int:
    return len(item) if isinstance(item, str | bytes | list) else 1


def is_number(value: Any) -> bool:
    """Whether `value` is a number that a float can hold."""
    if isinstance(value, int | Integral):
        return abs(int(value)) < 2**64
    return isinstance(value, float | Real) and abs(float(value)) < float("inf")


def _kind(value: object) -> object:
    """The value's kind, or None if it is of no use. Values of one kind can be compared."""
    if is_number(value):
        return float
    if isinstance(value, list):
        return (list, len(value)) if all(map(is_number, value)) else None
    return type(value) if type(value) in (str, bytes) else None


def _escaped(metrics: Mapping[str, object]) -> Metrics:
    return {
        escape(key): escape(value) if isinstance(value, str) else value
        for key, value in metrics.items()
        if isinstance(key, str) and not key.startswith(PREFIX)
    }


def _mean(values: np.ndarray, examples: Sequence[float]) -> Any:
    shares = np.array(examples, float) / max(examples) if any(examples) else np.ones(len(values))
    with np.errstate(over="ignore"):
        return (shares / shares.sum() @ values).clip(values.min(0), values.max(0)).tolist()
