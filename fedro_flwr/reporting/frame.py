"""The DataFrame behind every table and figure.

Each setting is a column of ordered categories, which are its values as they would be typed. So
grouping gives the order and the labels at once. No other column is categorical.
"""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from fedro_flwr._util.words import show
from fedro_flwr.reporting.labels import PARTS, rank
from fedro_flwr.reporting.options import values_of
from fedro_flwr.settings import ReportOptions
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.choices import choices_of
from fedro_flwr.store.reading import Run

Keys = tuple[str, ...]

# Of two keys that move together, the one that is likelier to have been swept comes first.
_LEADERS = ("data", "model", "strategy", "fhat", "f", "attack", "alpha", "n")
_NO_OPTIONS = ReportOptions()


def runs_frame(runs: Sequence[Run], options: ReportOptions = _NO_OPTIONS) -> pd.DataFrame:
    """A row for each run: its settings, the `run` itself, and the `choice` that tuned it, if any.

    The options rename and order the rules and attacks. Their axes get a column even if no run has
    set them. Beside the paper, a swept lr is chosen `per_cell`, as the paper does.
    """

    def column(key: str) -> pd.Categorical:
        names, first = (options.names or {}, options.order or ()) if key in PARTS else ({}, ())

        def spelt(value: object) -> str:
            return names.get(text := show(value), text)

        values = values_of(key, runs)
        order = dict.fromkeys(map(spelt, [*first, *sorted(values, key=rank)]))
        return pd.Categorical([*map(spelt, values)], [*order], ordered=True)

    keys = dict.fromkeys([*(key for run in runs for key in run.settings), *options.axes])
    about = {"run": runs, "choice": choices_of(runs), "per_cell": options.paper}
    return pd.DataFrame({key: column(key) for key in keys} | about)


def cells_frame(runs: pd.DataFrame, metric: Metric, axes: Keys = ()) -> pd.DataFrame:
    """A row for each setting, with the `mean` and `std` of the metric over its `seeds`.

    Where lr was swept and is on no axis, the cell stands at its rule's `best_lr`. `runs` are the
    runs at that step size, `run` is the first of them, and `tried` are the runs at all step sizes.
    A tuned cell stands at the step size of its `choice`, and its other runs are left out.
    """
    keys = [key for key in settings_of(runs) if key not in ("seed", "lr") or key in axes]
    if "lr" not in keys and runs.choice.isna().all() and follows(runs, "lr", keys):
        keys.append("lr")
    runs = runs.assign(cell=runs.groupby(keys, observed=True).ngroup(), tuned=runs.choice.notna())
    is_chosen = runs.groupby(["cell", "lr"], observed=True).tuned.transform("any")
    runs = runs.assign(tuned=runs.groupby("cell").tuned.transform("any"))
    runs = runs[is_chosen | ~runs.tuned]
    defence = [key for key in keys if runs.per_cell.any() or not _is_of_the_attack(key)]
    runs = runs.assign(
        defence=runs.groupby([*defence, "tuned"], observed=True).ngroup(),
        calm=runs.run.map(lambda run: run.is_calm),
        value=pd.to_numeric(runs.run.map(lambda run: run.measured(metric.name))) * metric.scale,
        diverged=runs.run.map(lambda run: run.status == "diverged"),
    )
    # A copied folder repeats a seed, and is no second trial.
    distinct = runs.sort_values("value").drop_duplicates(["cell", "lr", "seed"]).sort_values("seed")
    by_lr = distinct.groupby(["cell", "lr"], observed=True, as_index=False).agg(
        mean=("value", "mean"),
        seeds=("value", "count"),
        diverged=("diverged", "any"),
        runs=("run", list),
        defence=("defence", "first"),
        calm=("calm", "first"),
        choice=("choice", "first"),
        per_cell=("per_cell", "first"),
    )
    best = _at_the_best_lr(by_lr, metric).drop(columns="defence")
    whole = runs.groupby("cell").agg(tried=("run", list))
    cells = (
        runs.drop_duplicates("cell").set_index("cell")[keys].join([best.drop(columns="lr"), whole])
    )
    best_lr = None if "lr" in keys else best.lr.astype(object)
    cells = cells.assign(best_lr=best_lr, run=cells.runs.str[0], judge=metric.label)
    return with_metric(cells.sort_index(), metric)


def with_metric(cells: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """The same cells at the same step sizes, with the values of this metric.

    A cell `lacks` the metric if it has no value although nothing went wrong in measuring it.
    """

    def is_without(run: Run) -> bool:
        return run.has_result and (
            run.status == "finished" or metric.name not in (run.result or ())
        )

    seeds = pd.DataFrame([by_seed(runs, metric) for runs in cells.runs], cells.index)
    counts = seeds.count(axis=1)
    return cells.assign(
        mean=seeds.mean(axis=1),
        std=seeds.std(axis=1),
        seeds=counts,
        results=[sum(run.measured(metric.name) is not None for run in x) for x in cells.tried],
        lacks=(counts == 0) & cells.runs.map(lambda runs: any(map(is_without, runs))),
    )


def _is_of_the_attack(key: str) -> bool:
    return key.startswith("attack") or key in ("f", "missing", "sample_attackers")


def _at_the_best_lr(by_lr: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """Give each defence one step size, since a server cannot know which attack will come.

    It is the best step size without attack if `calm` is true, and otherwise over all attacks.
    """
    by_lr = by_lr.assign(own=by_lr.calm, calm=by_lr.groupby("defence").calm.transform("any"))
    judged = by_lr[by_lr.own == by_lr.calm].groupby(["defence", "lr"], observed=True)
    merits = judged.agg(results=("seeds", "sum"), merit=("mean", "mean"))
    # A lucky seed must not win: only the step sizes with the most results compete.
    ranked = by_lr.join(merits, on=["defence", "lr"]).sort_values(
        ["results", "merit", "lr"], ascending=[False, not metric.higher_is_better, True]
    )
    return ranked.drop_duplicates("cell").set_index("cell").drop(columns=["own", *merits])


def by_seed(runs: Sequence[Run], metric: Metric) -> pd.Series:
    """The metric for each seed, in the unit that is shown. It is NaN where a run has none."""
    values = {run.settings["seed"]: run.measured(metric.name) for run in runs}
    return metric.scale * pd.Series(values, dtype=float)


def settings_of(frame: pd.DataFrame) -> Keys:
    return tuple(frame.select_dtypes("category"))


def varying(frame: pd.DataFrame) -> Keys:
    keys = dict.fromkeys([*_LEADERS, *settings_of(frame)])
    return tuple(key for key in keys if key in frame and frame[key].nunique() > 1)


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
    """Each group's settings and rows. Unlike `groupby`, it also takes no keys at all."""
    for group, part in frame.groupby([*keys], observed=True) if keys else [((), frame)]:
        if len(part):
            yield dict(zip(keys, group, strict=True)), part
