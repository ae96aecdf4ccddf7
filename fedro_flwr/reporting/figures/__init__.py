"""A report's figures. Each is drawn only if the runs have something to show in it."""

from collections.abc import Iterator, Sequence

from fedro_flwr.reporting.figures import heat, learning, ratios, shares, tradeoff
from fedro_flwr.reporting.figures.chart import Chart
from fedro_flwr.reporting.grid import Grid

NAMES = ("tradeoff", "heatmap", "attacks", "curves", "error_ratio", "spread", "classes")


def charts(grids: Sequence[Grid], with_paper: bool) -> Iterator[Chart]:
    cells = [cell for grid in grids for cell in grid.cells]
    yield from tradeoff.accuracy_against_fhat(cells, with_paper)
    yield from heat.fhat_against_f(cells)
    yield from heat.rules_against_attacks(grids)
    if len(cells) == len(cells[0].runs) == 1:
        yield from learning.of_run(cells[0].runs[0])
        yield from ratios.of_run(cells[0].runs[0])
    else:
        yield from learning.accuracy(grids)
        yield from ratios.against_bounds(grids)
        yield from learning.spread(grids)
    yield from shares.class_shares(cells)
