"""A sweep, from its grid's requests to its report."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fedro_flwr._util.words import count
from fedro_flwr.compose.grid import Invalid
from fedro_flwr.compose.request import Request
from fedro_flwr.errors import UsageError
from fedro_flwr.sweep.estimate import describe_sweep
from fedro_flwr.sweep.folder import enrol
from fedro_flwr.sweep.plan import Plan
from fedro_flwr.sweep.tuning import Tuning
from fedro_flwr.sweep.view import View


class CellsFailed(RuntimeError):
    """Some cells of a sweep failed. The others have run."""


def run_sweep(requests: list[Request], invalid: Invalid, report: Callable[[Path], object]) -> Plan:
    if not requests:
        raise UsageError(f"no cell is valid: {next(iter(invalid), 'the grid is empty')}")
    steps = sorted({lr for request in requests for lr in request.tune})
    view, plan = View(), _plan(requests, steps)
    tuning = Tuning(plan, steps) if steps else None
    if invalid:
        invalid = {why: _without_tune(labels) for why, labels in invalid.items()}
        skipped = count(sum(map(len, invalid.values())), "invalid combination")
        _list(view, f"Skipping {skipped}:", invalid, "yellow")
    for warning in dict.fromkeys(warning for each in requests for warning in each.warnings):
        view.warn(warning)
    if requests[0].dry_run:
        for line in describe_sweep(plan, tuning):
            view.say(line)
        return tuning.chosen() if tuning else plan
    return _run(plan, tuning, view, report)


def _run(plan: Plan, tuning: Tuning | None, view: View, report: Callable[[Path], object]) -> Plan:
    from fedro_flwr.reporting.results import write_results
    from fedro_flwr.sweep.runner import run_cells  # This loads Ray.

    for stage in tuning.stages(view.say) if tuning else [plan]:
        enrol(stage, view.warn)
        run_cells(stage, view, write_results)
    plan = tuning.chosen() if tuning else plan
    failed = sum(map(len, view.failures.values()))
    if any(cell.done for cell in plan.cells):
        report(plan.out)
    if failed:
        _list(view, f"{count(failed, 'cell')} failed:", view.failures, "red")
        view.say("A cell's result.json has its traceback. The same command tries them again.")
        raise CellsFailed(f"{count(failed, 'cell')} failed: {next(iter(view.failures))}")
    return plan


def _without_tune(labels: list[str]) -> list[str]:
    """Hydra repeats a cell for each value of `tune=a,b`."""
    return [*dict.fromkeys(re.sub(r"(^| )tune=\S+", "", label).strip() for label in labels)]


def _plan(requests: list[Request], steps: list[float]) -> Plan:
    def common(request: Request) -> dict[str, object]:
        execution = request.settings.execution
        return {
            "out": request.out,
            "data.root": execution.data_root,
            "dry_run": request.dry_run,
            "overwrite": request.overwrite,
            "resources": execution.resources,
            "device": execution.device,
            **{f"report.{key}": value for key, value in request.report.items()},
        }

    first = requests[0]
    for key, value in common(first).items():
        if any(common(request).get(key) != value for request in requests):
            raise UsageError(f"{key} cannot be swept: it is the same for all cells of a sweep")
    if steps and (len(steps) < 2 or not all(request.tune for request in requests)):
        raise UsageError("tune needs two or more step sizes for all cells, as in tune=0.1,0.01")
    # Cells that differ only in lr become one, since tuning replaces lr.
    grid = (replace(each.settings, lr=steps[0]) if steps else each.settings for each in requests)
    about = {"experiment": first.experiment, "report": first.report, "overwrite": first.overwrite}
    return Plan.of(first.out, grid, **about)


def _list(view: View, heading: str, labels: dict[str, list[str]], style: str) -> None:
    view.say(heading, style)
    for reason, cells in labels.items():
        view.say(f"  {reason}", style)
        for label in cells:
            view.say(f"    {label}")
