"""The DataFrame behind every table and figure.

Each setting is a column of ordered categories, which are its values as they would be typed. So
grouping gives the order and the labels at once. No other column is categorical.
"""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from fedro_flwr._util.words import show
from fedro_flwr.reporting.labels import UNSET, rank
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.reading import Run

Keys = tuple[str, ...]

# Of two keys that move together, the one that is likelier to have been swept comes first.
_LEADERS = ("data", "model", "strategy", "fhat", "f", "attack", "alpha", "n")


def runs_frame(runs: Sequence[Run], also: Keys = ()) -> pd.DataFrame:
    """A row for each run: its settings, and the `run` itself.

    `also` are options that must have a column even if no run has set them.
    """

    def column(key: str) -> pd.Categorical:
        values = [run.settings.get(key, UNSET) for run in runs]
        order = dict.fromkeys(map(show, sorted(values, key=rank)))
        return pd.Categorical([*map(show, values)], [*order], ordered=True)

    keys = dict.fromkeys([*(key for run in runs for key in run.settings), *also])
    return pd.DataFrame({key: column(key) for key in keys} | {"run": runs})


def cells_frame(runs: pd.DataFrame, metric: Metric, axes: Keys = ()) -> pd.DataFrame:
    """A row for each setting, with the `mean` and `std` of the metric over its `seeds`.

    Where lr was swept and is on no axis, the cell stands at its `best_lr`. `runs` are those at
    that step size, `run` is one of them, and `tried` has the others too.
    """
    keys = [key for key in settings_of(runs) if key not in ("seed", "lr") or key in axes]
    if "lr" not in keys and follows(runs, "lr", keys):
        keys.append("lr")
    runs = runs.assign(
        cell=runs.groupby(keys, observed=True).ngroup(),
        value=pd.to_numeric(runs.run.map(lambda run: run.measured(metric.name))) * metric.scale,
        diverged=runs.run.map(lambda run: run.status == "diverged"),
    )
    # A copied folder repeats a seed, and is no second trial.
    distinct = runs.sort_values("value").drop_duplicates(["cell", "lr", "seed"]).sort_values("seed")
    by_lr = distinct.groupby(["cell", "lr"], observed=True, as_index=False).agg(
        mean=("value", "mean"),
        std=("value", "std"),
        seeds=("value", "count"),
        diverged=("diverged", "any"),
        runs=("run", list),
    )
    # A lucky seed must not win: only the step sizes with the most results compete.
    ranked = by_lr.sort_values(["seeds", "mean"], ascending=[False, not metric.higher_is_better])
    best = ranked.drop_duplicates("cell").set_index("cell")
    whole = runs.groupby("cell").agg(tried=("run", list), results=("value", "count"))
    cells = (
        runs.drop_duplicates("cell").set_index("cell")[keys].join([best.drop(columns="lr"), whole])
    )
    best_lr = None if "lr" in keys else best.lr.astype(object)
    return cells.assign(best_lr=best_lr, run=cells.runs.str[0]).sort_index()


def settings_of(frame: pd.DataFrame) -> Keys:
    return tuple(frame.select_dtypes("category"))


def varying(frame: pd.DataFrame) -> Keys:
    return tuple(
        k for k in dict.fromkeys([*_LEADERS, *settings_of(frame)]) if frame[k].nunique() > 1
    )


def values(frame: pd.DataFrame, keys: Iterable[str]) -> list[Keys]:
    """The combinations of these settings that occur, in order."""
    if not (keys := list(dict.fromkeys(keys))):
        return [()]
    return list(frame[keys].drop_duplicates().sort_values(keys).itertuples(False, None))


def follows(frame: pd.DataFrame, key: str, leaders: Sequence[str]) -> bool:
    """Whether rows that agree on `leaders` always agree on `key`."""
    return len(values(frame, [key, *leaders])) == len(values(frame, leaders))


def groups(
    frame: pd.DataFrame, keys: Sequence[str]
) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    """`groupby`, which also takes no keys at all, and names each group's settings."""
    for group, part in frame.groupby([*keys], observed=True) if keys else [((), frame)]:
        yield dict(zip(keys, group, strict=True)), part
