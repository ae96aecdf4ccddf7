"""What a run needs in order to go on. Random draws are keyed, so they have no state to store."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedro_flwr._util import trees
from fedro_flwr._util.trees import Tree
from fedro_flwr.settings import Settings
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.files import reading
from fedro_flwr.store.layout import CHECKPOINT, FORMAT, Damaged, Row, check_format
from fedro_flwr.store.migrations import read_checkpoint_1, upgrade_config


@dataclass(frozen=True)
class Checkpoint:
    rows: list[Row]  # The rows from round 0 to the last finished round.
    seconds: float  # The time spent on the run so far.
    state: Tree
    # Copies of the folder's other files, from which a damaged file is rebuilt.
    description: dict[str, Any] | None = None
    last_row: Row | None = None  # The last row, with the test metrics that it gets at the end.
    result: dict[str, Any] | None = None
    stack: bool | str | None = None  # The training path that was chosen on a GPU.
    format: int = FORMAT

    @property
    def round(self) -> int:
        return len(self.rows) - 1

    def to_bytes(self) -> bytes:
        return trees.save(vars(self))

    @staticmethod
    def read(folder: Path) -> "Checkpoint | None":
        """The folder's checkpoint, or None if it has none."""
        remedy = "; delete it, or add overwrite=true, to start over"
        with reading(folder / CHECKPOINT, remedy) as file:
            if not file.exists():
                return None
            data = file.read_bytes()
            fields = check_format(read_checkpoint_1(data) or trees.load(data), file)
            if fields.get("description"):
                fields["description"] = upgrade_config(fields["description"], fields["format"])
            return Checkpoint(**fields)

    @staticmethod
    def read_if_sound(folder: Path) -> "Checkpoint | None":
        with suppress(Damaged):
            return Checkpoint.read(folder)
        return None


@dataclass(frozen=True)
class Progress:
    """What a simulation has produced since it last reported. It may be sent over a network."""

    rows: list[Row]
    metrics: tuple[Metric, ...]
    checkpoint: bytes | None = None
    # The model, the result and the preparation are given when the run ends.
    model: bytes | None = None
    result: dict[str, Any] | None = None
    preparation: dict[str, Any] | None = None
    notes: tuple[str, ...] = ()  # Remarks on the data.


def describe(settings: Settings, metrics: tuple[Metric, ...]) -> dict[str, Any]:
    """What config.yaml and the checkpoint both say about a run."""
    declared = [asdict(metric) for metric in metrics]
    return {"settings": settings.identity(), "code": dict(settings.code), "metrics": declared}
