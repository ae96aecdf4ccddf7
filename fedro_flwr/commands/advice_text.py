"""Advice on f̂, as plain text."""

import math
from textwrap import fill, indent

from fedro_flwr.aggregators.registry import make_rule
from fedro_flwr.theory.advice import Advice
from fedro_flwr.theory.bounds import KappaBounds
from fedro_flwr.theory.sampling import Sampling

_ROWS = 50


def describe(advice: Advice) -> str:
    """The setting, a table over f̂, and the recommendation."""
    recommendation = _recommendation(advice)  # It comes first, since it can raise an error.
    fewest, most = advice.f[0], advice.f[-1]
    count = most if fewest == most else f"{fewest} to {most}"
    setting = f"{advice.n} clients, {count} of them Byzantine."
    legend = (
        f"Under each rule: the bounds on its κ at f={most}. Floor: the squared gradient at which "
        "training can get stuck whatever the rule, in units of G², the variance of the honest "
        "gradients (Theorem 4). Cost: the floor over that at fhat=f."
    )
    parts = [
        _wrap(_sampling(advice, advice.sampling) if advice.sampling else setting),
        _table(advice),
        "\n".join(_without_fhat(advice)),
        _wrap(legend),
        recommendation,
    ]
    return "\n\n".join(filter(None, parts))


def _sampling(advice: Advice, asked: Sampling) -> str:
    chance = f"in all {asked.rounds} rounds with probability at least {asked.confidence}"
    text = f"{asked.n} clients, up to {asked.f} of them Byzantine, {asked.sample} drawn per round. "
    if asked.works:
        text += f"The smallest fhat that covers the Byzantine drawn {chance} is {advice.fhat}."
    else:
        text += (
            f"No fhat below half of that sample covers the Byzantine drawn {chance}. "
            f"The smallest sample that works is {advice.n}, with fhat={advice.fhat}."
        )
    return f"{text} The table is for such a worst round: {advice.fhat} Byzantine of {advice.n}."


def _table(advice: Advice) -> str:
    rules = [rule for rule in advice.rules if make_rule(rule).needs_fhat]
    ends = sorted({advice.f[0], advice.f[-1]})
    suffixes = [f" f={f}" if len(ends) > 1 else "" for f in ends]
    rows = [["fhat", "safe", *(word + s for s in suffixes for word in ("floor", "cost")), *rules]]
    for fhat in advice.some_fhats(_ROWS):
        safe = "yes" if fhat >= ends[-1] else "no" if fhat < ends[0] else f"f ≤ {fhat}"
        floors = [cell for f in ends for cell in _floor(advice, fhat, f)]
        rows.append([str(fhat), safe, *floors, *(_kappa(advice.bounds(r, fhat)) for r in rules)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        + ("  <-" if row[0] == str(advice.fhat) else "")
        for row in rows
    )


def _without_fhat(advice: Advice) -> list[str]:
    lines = []
    for rule in (rule for rule in advice.rules if not make_rule(rule).needs_fhat):
        bounds = advice.bounds(rule, advice.fhat)
        verdict = _kappa(bounds)
        if bounds.safe:
            verdict = f"safe, κ {verdict}"
        if bounds.safe and bounds.lower:
            verdict += f", with the floor and cost of fhat={advice.fhats[-1]}"
        lines.append(f"{rule} takes no fhat: {verdict}.")
    return lines


def _recommendation(advice: Advice) -> str:
    rule, fhat = advice.rule, advice.fhat
    upper = advice.bounds(rule, fhat).upper
    assert upper is not None
    sample = f" and sample={advice.n}" if advice.sampling else ""
    reason = (
        f"Use {rule} with fhat={fhat}{sample}. A smaller fhat can lose the model, and a larger one "
        f"raises the floor. Of these rules {rule} has the least proven κ there, {_number(upper)}; "
        "that ranks guarantees, and not accuracy on your data."
    )
    if fhat == 0:
        reason = f"With no Byzantine client to withstand, use {rule} with fhat=0{sample}."
    code = f"from fedro_flwr.strategies import FedRo\nstrategy = {advice.code}"
    return f"{_wrap(reason)}\n\n{indent(code, '    ')}"


def _floor(advice: Advice, fhat: int, f: int) -> tuple[str, str]:
    if fhat < f:
        return "-", "-"
    cost = advice.relative_floor(fhat, f)
    return _number(advice.floor(fhat, f)), "∞" if cost == math.inf else f"{_number(cost)}×"


def _kappa(bounds: KappaBounds) -> str:
    if bounds.upper is None:
        return "unknown"
    if not bounds.safe:
        return "unsafe"
    if bounds.lower is None:
        return f"≤ {_number(bounds.upper)}"
    return f"{_number(bounds.lower)} to {_number(bounds.upper)}"


def _number(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _wrap(text: str) -> str:
    return fill(text, 96)
