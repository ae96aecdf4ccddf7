"""The run command with -m, as Hydra's launcher calls it."""

from fedro_flwr.compose.grid import Invalid
from fedro_flwr.compose.request import Request
from fedro_flwr.lab.sweeping import CellsFailed, run_sweep
from fedro_flwr.reporting import report


def sweep(requests: list[Request], invalid: Invalid) -> None:
    try:
        run_sweep(requests, invalid, report)
    except CellsFailed:
        raise SystemExit(1) from None
