"""From a grid of overrides to the report."""

from collections.abc import Callable, Sequence

from omegaconf import DictConfig

from fedro_flwr.cluster.placement import counted
from fedro_flwr.commands.sweep_view import View
from fedro_flwr.compose.tree import Request, from_tree
from fedro_flwr.errors import UsageError
from fedro_flwr.sweep.folder import claim
from fedro_flwr.sweep.plan import Plan

Grid = Sequence[Sequence[str]]
Compose = Callable[[Sequence[str]], DictConfig]


def sweep(grid: Grid, compose: Compose) -> None:
    view = View()
    requests = _valid_requests(grid, compose, view)
    plan = _plan(requests)
    for notice in dict.fromkeys(notice for each in requests for notice in each.notices):
        view.say(f"warning: {notice}", "yellow")
    if requests[0].dry_run:
        from fedro_flwr.sweep.estimate import describe_sweep  # loads torch

        for line in describe_sweep(plan):
            view.say(line)
    else:
        _carry_out(plan, view)


def _carry_out(plan: Plan, view: View) -> None:
    from fedro_flwr.reporting import report
    from fedro_flwr.reporting.results import write_results
    from fedro_flwr.sweep.runner import run_cells  # loads Ray

    with claim(plan):
        run_cells(plan, view, write_results)
        failed = sum(map(len, view.failures.values()))
        if failed < len(plan.cells):
            report(plan.out)
    if failed:
        _list(view, f"{counted(failed, 'cell')} failed:", view.failures, "red")
        view.say("A cell's result.json has its traceback. The same command tries them again.")
        raise SystemExit(1)


def _valid_requests(grid: Grid, compose: Compose, view: View) -> list[Request]:
    requests: list[Request] = []
    invalid: dict[str, list[str]] = {}
    shared = set(grid[0]).intersection(*grid) if grid else set()
    for overrides in grid:
        try:
            requests.append(from_tree(compose(overrides)))
        except UsageError as error:
            label = " ".join(each for each in overrides if each not in shared).replace("'", "")
            invalid.setdefault(str(error), []).append(label)
    if not requests:
        raise UsageError(f"no cell is valid: {next(iter(invalid), 'the grid is empty')}")
    if invalid:
        heading = f"Skipping {counted(len(grid) - len(requests), 'invalid combination')}:"
        _list(view, heading, invalid, "yellow")
    return requests


def _plan(requests: list[Request]) -> Plan:
    def common(request: Request) -> dict[str, object]:
        execution = request.settings.execution
        pool = {"resources": execution.resources, "device": execution.device}
        return {
            "out": request.out,
            "data.root": execution.data_root,
            "dry_run": request.dry_run,
            **pool,
        }

    first = requests[0]
    for key, value in common(first).items():
        if any(common(request)[key] != value for request in requests):
            raise UsageError(f"{key} cannot be swept: it is the same for all cells of a sweep")
    grid = (request.settings for request in requests)
    return Plan.of(first.out, grid, experiment=first.experiment, report=first.report)


def _list(view: View, heading: str, labels: dict[str, list[str]], style: str) -> None:
    view.say(heading, style)
    for reason, cells in labels.items():
        view.say(f"  {reason}", style)
        for label in cells:
            view.say(f"    {label}")
