"""A sweep, from its grid's requests to its report."""

from collections.abc import Callable
from pathlib import Path

from fedro_flwr._util.words import count
from fedro_flwr.compose.grid import Invalid
from fedro_flwr.compose.request import Request
from fedro_flwr.errors import UsageError
from fedro_flwr.sweep.folder import enrol
from fedro_flwr.sweep.plan import Plan
from fedro_flwr.sweep.view import View


class CellsFailed(RuntimeError):
    """Some cells of a sweep failed. The others have run."""


def run_sweep(requests: list[Request], invalid: Invalid, report: Callable[[Path], object]) -> Plan:
    if not requests:
        raise UsageError(f"no cell is valid: {next(iter(invalid), 'the grid is empty')}")
    view, plan = View(), _plan(requests)
    if invalid:
        skipped = count(sum(map(len, invalid.values())), "invalid combination")
        _list(view, f"Skipping {skipped}:", invalid, "yellow")
    for warning in dict.fromkeys(warning for each in requests for warning in each.warnings):
        view.warn(warning)
    if requests[0].dry_run:
        from fedro_flwr.sweep.estimate import describe_sweep  # This loads torch.

        for line in describe_sweep(plan):
            view.say(line)
    else:
        _run(plan, view, report)
    return plan


def _run(plan: Plan, view: View, report: Callable[[Path], object]) -> None:
    from fedro_flwr.reporting.results import write_results
    from fedro_flwr.sweep.runner import run_cells  # This loads Ray.

    enrol(plan, view.warn)
    run_cells(plan, view, write_results)
    failed = sum(map(len, view.failures.values()))
    if any(cell.done for cell in plan.cells):
        report(plan.out)
    if failed:
        _list(view, f"{count(failed, 'cell')} failed:", view.failures, "red")
        view.say("A cell's result.json has its traceback. The same command tries them again.")
        raise CellsFailed(f"{count(failed, 'cell')} failed: {next(iter(view.failures))}")


def _plan(requests: list[Request]) -> Plan:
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
    grid = (request.settings for request in requests)
    about = {"experiment": first.experiment, "report": first.report, "overwrite": first.overwrite}
    return Plan.of(first.out, grid, **about)


def _list(view: View, heading: str, labels: dict[str, list[str]], style: str) -> None:
    view.say(heading, style)
    for reason, cells in labels.items():
        view.say(f"  {reason}", style)
        for label in cells:
            view.say(f"    {label}")
