"""A run's rounds as TensorBoard's events. They can always be made again from rounds.csv."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from fedro_flwr._util.files import StorageError, remove
from fedro_flwr.store.layout import Row

FOLDER = "tensorboard"


class Events:
    """Writes a run's events. Earlier events are deleted, as a resumed run repeats all its rows."""

    def __init__(self, run: Path) -> None:
        discard(run)
        try:
            (run / FOLDER).mkdir(exist_ok=True)
        except OSError as error:
            raise StorageError(run / FOLDER, error) from error
        self._writer = import_module("tensorboard.summary").Writer(str(run / FOLDER))

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            for name, value in row.items():
                if value is not None and name != "round":
                    self._writer.add_scalar(name, value, step=row["round"])
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def discard(run: Path) -> None:
    remove(run / FOLDER, [file.name for file in (run / FOLDER).glob("events.out.tfevents.*")])
