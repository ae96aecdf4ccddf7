from dataclasses import dataclass

from fedro_flwr.aggregators.contract import Context, Step
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.errors import positive


@dataclass(frozen=True)
class Clipping(Step):
    """Shorten every update to at most `max_norm`."""

    needs_fhat = False

    max_norm: float = 2.0

    def __post_init__(self) -> None:
        positive("max_norm", self.max_norm)

    def __call__(self, rows: Rows, context: Context) -> Rows:
        return rows.clipped(float(self.max_norm) / rows.unit)
