"""Who hears what a sweep does."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from fedro_flwr.cluster.placement import Placement
from fedro_flwr.store.checkpoint import Progress
from fedro_flwr.store.reading import Run
from fedro_flwr.sweep.plan import Cell


class Watcher(Protocol):
    def showing(self, cells: Sequence[Cell], todo: Sequence[Cell]) -> AbstractContextManager[None]:
        """Lasts as long as the sweep."""

    def warn(self, warning: str) -> None: ...
    def placed(self, placement: Placement) -> None: ...
    def began(self, cell: Cell, round_: int) -> None: ...
    def advanced(self, cell: Cell, progress: Progress) -> None: ...
    def retried(self, cell: Cell, cause: str) -> None: ...
    def ended(self, cell: Cell, run: Run) -> None: ...
    def failed(self, cell: Cell, cause: str) -> None: ...

    def left(self, cell: Cell) -> None:
        """Another command has taken it."""

    def tick(self) -> None:
        """Called at least twice a second."""
