"""Runs on quadratic clients, beside what Theorems 3, 4 and 5 predict for them."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedro_flwr.reporting import style
from fedro_flwr.reporting.words import FHAT, UNSET, rank, show, symbol
from fedro_flwr.store import Run
from fedro_flwr.theory.claims import Claim, QuadraticRun
from fedro_flwr.theory.convergence import runaway_floor

Runs = Sequence[QuadraticRun]

_PREDICTED: dict[str, Any] = {"linestyle": ":", "linewidth": 1.1}


def theorem_table(runs: Sequence[Run]) -> tuple[list[str], list[list[str]]]:
    """A row per claim of a theorem. Rules that did the same, to the digits shown, share it."""
    quadratics = _ordered(runs)
    keys = _varying(quadratics, but=("strategy",))
    rules: dict[tuple[str, ...], list[str]] = {}
    for q in quadratics:
        settings = [_setting(q, key) for key in keys]
        for theorem, *outcome in [_cells(claim) for claim in q.claims] or [_no_claim(q)]:
            rules.setdefault((theorem, *settings, *outcome), []).append(q.run.settings["strategy"])
    header = ["theorem", *map(symbol, keys), "quantity", "measured", "predicted", "holds", "rule"]
    rows = [[*cells, ", ".join(names)] for cells, names in rules.items()]
    return header, sorted(rows, key=lambda row: row[0])


def theorem_figures(runs: Sequence[Run]) -> dict[str, Figure]:
    """A figure for each theorem that applies to any of the runs. Its label is its caption."""
    quadratics, figures = _ordered(runs), {}
    for theorem, draw in ((3, _theorem3), (4, _theorem4), (5, _theorem5)):
        if covered := [q for q in quadratics if q.theorem == theorem]:
            figures[f"theorem{theorem}"] = draw(covered)
    return figures


def _cells(claim: Claim) -> list[str]:
    if math.isnan(claim.measured):
        measured, verdict = "", "needs eval_every=1"
    else:
        measured = f"{claim.measured:.6g}"
        verdict = "yes" if claim.holds else "not yet" if claim.relation == "→" else "NO"
    predicted = f"{claim.relation} {claim.predicted:.6g}"
    return [claim.theorem, claim.quantity, measured, predicted, verdict]


def _no_claim(q: QuadraticRun) -> list[str]:
    last = q.run.result and q.run.result.get("grad_sq")
    measured = q.run.status if last is None else f"{last:.6g}"
    return ["none applies", "last squared gradient", measured, "", ""]


def _theorem3(runs: Runs) -> Figure:
    by_step = _grouped(runs, lambda q: q.run.settings["lr"] * q.L)
    figure, axes = style.panels(len(by_step))
    looks = _looks(runs, "fhat", but=("lr",))
    for ax, (step, group) in zip(axes, by_step.items(), strict=True):
        for q in group:
            t, w, look = np.arange(1, q.T + 1), q.column("w")[1:], looks(q)
            _curve(ax, t, w, look)
            floor = [runaway_floor(int(k), **q.counts) for k in t]
            ax.plot(t, floor, "o", color=look["color"], markersize=2)
        style.scale_to(ax, np.concatenate([q.column("w") for q in group]))
        style.label(ax, title=f"γL = {show(step)}", x="round", y="w")
    style.legend(figure)
    figure.set_label(
        f"Theorem 3: CWTM's iterate with {FHAT} < f (lines), and the least it may be (dots)."
    )
    return figure


def _theorem4(runs: Runs) -> Figure:
    cases = _grouped(runs, lambda q: q.claims[0].theorem.removeprefix("4, "))
    names = [name for name in ("settles", "freezes", "alternates", "diverges") if name in cases]
    figure, axes = style.panels(len(names), per_row=2, height=2.0)
    looks = _looks(runs, "fhat", but=("strategy", "lr", "local_steps"))
    for ax, name in zip(axes, names, strict=True):
        for q in cases[name]:
            _curve(ax, np.arange(q.T + 1), q.column("grad_sq"), looks(q))
            if name == "settles":
                ax.axhline(q.claims[0].predicted, color=looks(q)["color"], **_PREDICTED)
        style.scale_to(ax, np.concatenate([q.column("grad_sq") for q in cases[name]]))
        step = {"settles": "<", "diverges": ">"}.get(name, "=")
        style.label(ax, title=f"γ {step} 2/L: {name}", x="round", y="squared gradient")
    style.legend(figure)
    figure.set_label(
        f"Theorem 4: nobody attacks, yet the squared gradient stops at {FHAT}G²/(n − f − {FHAT}), "
        "dotted. All robust rules give the same line."
    )
    return figure


def _theorem5(runs: Runs) -> Figure:
    by_bound = _grouped(runs, lambda q: q.claims[0].theorem)
    figure, axes = style.panels(len(by_bound))
    looks = _looks(runs, "strategy", but=("rounds", "schedule", "beta"))
    for ax, (bound, group) in zip(axes, by_bound.items(), strict=True):
        for line in _grouped(group, partial(_label, keys=_varying(group, but=["rounds"]))).values():
            T, look = [q.T for q in line], looks(line[0])
            ax.plot(T, [q.claims[0].measured for q in line], marker="o", markersize=3, **look)
            bounds = [q.claims[0].predicted for q in line]
            ax.plot(T, bounds, color=look["color"], marker="_", **_PREDICTED)
        ax.set_xscale("log")
        style.logarithmic(ax)
        style.label(ax, f"Theorem {bound}", x="rounds T", y=group[0].claims[0].quantity)
    style.legend(figure)
    figure.set_label(
        "Theorem 5: each point is a run of T rounds at the theorem's step size for that T. "
        "The bounds are dotted."
    )
    return figure


def _curve(ax: Axes, t: np.ndarray, y: np.ndarray, look: dict[str, Any]) -> None:
    measured = ~np.isnan(y)
    ax.plot(t[measured], style.bounded(y[measured]), **look)


def _looks(runs: Runs, always: str, but: Sequence[str]) -> Callable[[QuadraticRun], dict[str, Any]]:
    """A label and a colour for each run, by the settings in which the runs differ."""
    keys = [always, *_varying(runs, but=(always, *but))]
    labels = list(dict.fromkeys(_label(q, keys) for q in runs))

    def look(q: QuadraticRun) -> dict[str, Any]:
        label = _label(q, keys)
        return {"label": style.text(label), **style.line(labels.index(label))}

    return look


def _label(q: QuadraticRun, keys: Iterable[str]) -> str:
    return ", ".join(f"{symbol(key)} = {_setting(q, key)}" for key in keys)


def _setting(q: QuadraticRun, key: str) -> str:
    idle = key == "beta" and q.run.settings["schedule"] != "theorem5_pl"
    return "" if idle else show(q.run.settings.get(key, UNSET))


def _varying(runs: Runs, but: Sequence[str] = ()) -> list[str]:
    keys = dict.fromkeys(key for q in runs for key in q.run.settings if key not in but)
    return [key for key in keys if len({_label(q, [key]) for q in runs}) > 1]


def _ordered(runs: Sequence[Run]) -> list[QuadraticRun]:
    quadratics = [QuadraticRun(run) for run in runs]
    keys = _varying(quadratics)
    return sorted(quadratics, key=lambda q: rank(q.run.settings.get(key) for key in keys))


def _grouped(runs: Runs, key: Callable[[QuadraticRun], Any]) -> dict[Any, list[QuadraticRun]]:
    return {value: [q for q in runs if key(q) == value] for value in sorted(set(map(key, runs)))}
