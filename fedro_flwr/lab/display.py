"""A single run in words."""

import sys
from collections.abc import Mapping
from typing import Any

from fedro_flwr._util.words import printable
from fedro_flwr.settings import Settings
from fedro_flwr.store.layout import RESULT
from fedro_flwr.store.reading import Run


def warn(warning: str) -> None:
    print(f"warning: {printable(warning)}", file=sys.stderr)


def heading(s: Settings, attack: bool = True) -> str:
    return heading_of(s.identity(), attack)


def heading_of(s: Mapping[str, Any], attack: bool = True) -> str:
    """The heading for settings as a run stores them."""
    rule = s["strategy"] + ("" if s["fhat"] == "auto" else f" with fhat={s['fhat']}")
    how = f" ({s['attack']})" if attack and s["f"] else ""
    return f"{rule} on {s['data']}: {s['n']} clients, {s['f'] or 'none'} Byzantine{how}"


def summary(run: Run) -> str:
    if run.status == "failed":
        lines = [f"cause: {printable(run.measured('error'))} (traceback in {RESULT})"]
    else:
        lines = [f"rounds: {run.measured('rounds')} in {run.measured('seconds'):.1f} s"]
        if kept := sum(row.get("kept") or 0 for row in run.rounds):
            lines[0] += f", of which {kept} were skipped and left the model as it was"
        lines += filter(None, [run.score(": ")])
        lines += [
            f"{metric.name}: {metric.show(value)}"
            for metric in run.metrics
            if metric.headline and (value := run.measured(metric.name)) is not None
        ]
    return "\n".join([f"status: {run.status}", *lines, f"folder: {run.path}"])
