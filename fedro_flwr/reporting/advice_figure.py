"""Advice on f̂, as a figure."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedro_flwr.aggregators.registry import make_rule
from fedro_flwr.errors import UsageError
from fedro_flwr.reporting import style
from fedro_flwr.reporting.names import displayed
from fedro_flwr.theory.advice import Advice


def advice_figure(advice: Advice) -> Figure:
    """The bounds on κ and the worst-case floor, each plotted against f̂."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    kappas, floors = figure.subplots(1, 2, sharex=True)
    fhats, (fewest, most) = advice.some_fhats(200), (advice.f[0], advice.f[-1])

    for k, rule in enumerate(advice.rules):
        bounds = {fhat: advice.bounds(rule, fhat) for fhat in fhats}
        if proven := {fhat: b.upper for fhat, b in bounds.items() if b.safe and b.upper}:
            look = style.line(k) | {"marker": "." if make_rule(rule).needs_fhat else ""}
            kappas.plot(list(proven), list(proven.values()), label=displayed(rule), **look)
    if safe := [fhat for fhat in fhats if fhat >= max(most, 1)]:
        kappas.plot(safe, [advice.floor(k) for k in safe], "k.-", markersize=3, label="lower bound")
        kappas.set_yscale("log")
        kappas.legend(fontsize="small", loc="upper left", handlelength=3.5)
    kappas.set(title=f"Upper bounds on κ: n = {advice.n}, f = {most}", ylabel="κ")

    for line, f in enumerate(sorted({fewest, (fewest + most) // 2, most})):
        safe = [fhat for fhat in fhats if fhat >= f]
        floors.plot(
            safe,
            [advice.floor(k, f) for k in safe],
            marker=".",
            label=f"f = {f}",
            **style.line(line),
        )
    floors.set(title="Worst-case floor (Theorem 4)", ylabel="squared gradient / G²")
    floors.set_ylim(bottom=0)

    for axes in (kappas, floors):
        if most:
            axes.axvspan(
                -0.5, most - 0.5, color="tab:red", alpha=0.1, lw=0, label=f"unsafe if f = {most}"
            )
        axes.axvline(advice.fhat, color="grey", linestyle=":", label="recommended")
        axes.set(xlabel=r"$\hat{f}$", xlim=(-0.5, fhats[-1] + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.2)
    floors.legend(fontsize="small")
    return figure


def save(advice: Advice, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"plot must name a .png, .svg or .pdf file, not {str(path)!r}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        advice_figure(advice).savefig(path, dpi=120)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
