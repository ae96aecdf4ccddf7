"""Runs on quadratic clients, beside what Theorems 3, 4 and 5 predict for them."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from fedro_flwr._util.words import show
from fedro_flwr.reporting import style
from fedro_flwr.reporting.figures.facets import Chart, facets
from fedro_flwr.reporting.frame import groups, settings_of, varying
from fedro_flwr.reporting.labels import FHAT, describe, symbol
from fedro_flwr.reporting.table import Table
from fedro_flwr.store.reading import Run
from fedro_flwr.theory.claims import QuadraticRun
from fedro_flwr.theory.convergence import runaway_floor

_OUTCOME = ["quantity", "measured", "predicted", "holds"]
_PREDICTED: dict[str, Any] = {"linestyle": ":", "linewidth": 1.1}
_CASES = {"settles": "<", "freezes": "=", "alternates": "=", "diverges": ">"}


def table(runs: pd.DataFrame) -> Table:
    """A row per claim of a theorem. Rules that did the same, to the digits shown, share it."""
    keys = [key for key in settings_of(runs) if key in varying(runs) and key != "strategy"]
    runs = runs.sort_values([*settings_of(runs)])
    claims = runs.assign(claim=runs.run.map(_claims)).explode("claim").reset_index(drop=True)
    claims[["theorem", *_OUTCOME]] = pd.DataFrame([*claims.claim])
    if "beta" in keys:
        claims["beta"] = claims.beta.astype(str).where(claims.schedule == "theorem5_pl", "")
    shown = ["theorem", *keys, *_OUTCOME]
    merged = claims[[*shown, "strategy"]].astype(str).groupby(shown, sort=False).agg(", ".join)
    lines = merged.reset_index().sort_values("theorem", kind="stable").rename(columns=symbol)
    return Table.of_text("Quadratic clients and the theorems", lines)


def charts(runs: pd.DataFrame) -> Iterator[Chart]:
    """A figure for each theorem that applies to any of the runs."""
    runs = runs.assign(q=runs.run.map(_quadratic)).sort_values([*settings_of(runs)])
    for theorem, draw in ((3, _theorem3), (4, _theorem4), (5, _theorem5)):
        if len(covered := runs[[q.theorem == theorem for q in runs.q]]):
            yield from draw(covered.assign(claim=covered.q.map(lambda q: q.claims[0].theorem)))


def _quadratic(run: Run) -> QuadraticRun:
    return QuadraticRun(run.settings, run.rounds if run.has_result else [])


def _claims(run: Run) -> list[tuple[str, ...]]:
    lines = []
    for claim in _quadratic(run).claims:
        measured = f"{claim.measured:.6g}"
        verdict = "yes" if claim.holds else "not yet" if claim.relation == "→" else "NO"
        if math.isnan(claim.measured):
            measured, verdict = "", "needs eval_every=1"
        predicted = f"{claim.relation} {claim.predicted:.6g}"
        lines.append((claim.theorem, claim.quantity, measured, predicted, verdict))
    last = run.status if (value := run.measured("grad_sq")) is None else f"{value:.6g}"
    return [*lines] or [("none applies", "last squared gradient", last, "", "")]


def _theorem3(runs: pd.DataFrame) -> Iterator[Chart]:
    looks = _looks(runs, "fhat", but=("lr",))

    def draw(ax: Axes, panel: pd.DataFrame) -> None:
        for index, q in panel.q.items():
            _curve(ax, q, "w", looks[index], first=1)
            floor = [runaway_floor(t, **q.counts) for t in range(1, q.T + 1)]
            ax.plot(range(1, q.T + 1), floor, "o", color=looks[index]["color"], markersize=2)
        style.scale_to_lines(ax)

    by_step = runs.groupby(runs.q.map(lambda q: q.settings["lr"] * q.L))
    caption = f"Theorem 3: CWTM's iterate with {FHAT} < f (lines), and the least it may be (dots)."
    panels = [(f"γL = {show(float(step))}", panel) for step, panel in by_step]
    return facets("theorem3", caption, panels, draw, "round", "w")


def _theorem4(runs: pd.DataFrame) -> Iterator[Chart]:
    looks = _looks(runs, "fhat", but=("strategy", "lr", "local_steps"))

    def draw(ax: Axes, panel: pd.DataFrame) -> None:
        for index, q in panel.q.items():
            _curve(ax, q, "grad_sq", looks[index])
            if (claim := q.claims[0]).relation == "→":
                ax.axhline(claim.predicted, color=looks[index]["color"], **_PREDICTED)
        style.scale_to_lines(ax)

    cases = ((f"γ {sign} 2/L: {k}", runs[runs.claim == f"4, {k}"]) for k, sign in _CASES.items())
    caption = (
        f"Theorem 4: nobody attacks, yet the squared gradient stops at {FHAT}G²/(n − f − {FHAT}), "
        "dotted. All robust rules give the same line."
    )
    panels = [(title, panel) for title, panel in cases if len(panel)]
    return facets("theorem4", caption, panels, draw, "round", "squared gradient", height=2.0)


def _theorem5(runs: pd.DataFrame) -> Iterator[Chart]:
    looks = _looks(runs, "strategy", but=("rounds", "schedule", "beta"))

    def draw(ax: Axes, panel: pd.DataFrame) -> None:
        for _, line in groups(panel, [key for key in varying(panel) if key != "rounds"]):
            T, claims = [q.T for q in line.q], [q.claims[0] for q in line.q]
            look = looks[line.index[0]]
            ax.plot(
                T,
                [claim.measured for claim in claims],
                **look | {"marker": look.get("marker", "o")},
            )
            ax.plot(T, [c.predicted for c in claims], color=look["color"], marker="_", **_PREDICTED)
            ax.set(xscale="log", ylabel=claims[0].quantity)
        style.logarithmic(ax)

    caption = (
        "Theorem 5: each point is a run of T rounds at the theorem's step size for that T. "
        "The bounds are dotted."
    )
    panels = [(f"Theorem {bound}", panel) for bound, panel in runs.groupby("claim")]
    return facets("theorem5", caption, panels, draw, "rounds T", "")


def _curve(ax: Axes, q: QuadraticRun, name: str, look: dict[str, Any], first: int = 0) -> None:
    y = pd.Series(q.column(name)).iloc[first:].dropna()
    ax.plot(y.index, style.bounded(y), **look)


def _looks(runs: pd.DataFrame, always: str, but: tuple[str, ...]) -> dict[int, dict[str, Any]]:
    """A label and a colour for each run, by the settings in which the runs differ."""
    keys = [always, *(key for key in varying(runs) if key not in (always, *but))]
    return {
        index: {"label": style.text(describe(settings)), **style.line(k)}
        for k, (settings, alike) in enumerate(groups(runs, keys))
        for index in alike.index
    }
