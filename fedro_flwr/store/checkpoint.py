"""All that a run needs in order to go on. Random draws are keyed, so none of their state is."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedro_flwr._util import trees
from fedro_flwr._util.trees import Tree
from fedro_flwr.settings import Settings
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.layout import CHECKPOINT, FORMAT, Damaged, Row, check_format
from fedro_flwr.store.migrations import read_checkpoint_1, upgrade_settings_3


@dataclass(frozen=True)
class Checkpoint:
    rows: list[Row]  # rounds 0 to the last that is done
    seconds: float  # of work so far
    state: Tree
    # Copies of the folder's other files, from which those are rebuilt if they get damaged.
    description: dict[str, Any] | None = None
    last_row: Row | None = None  # with the test that a run's last round always gets
    result: dict[str, Any] | None = None
    stack: bool | str | None = None  # the path that was chosen on a GPU
    format: int = FORMAT

    @property
    def round(self) -> int:
        return len(self.rows) - 1

    def to_bytes(self) -> bytes:
        return trees.save(vars(self))

    @staticmethod
    def read(folder: Path) -> "Checkpoint | None":
        file = folder / CHECKPOINT
        try:
            data = file.read_bytes()
            fields = check_format(read_checkpoint_1(data) or trees.load(data), file)
        except FileNotFoundError:
            return None
        except (OSError, trees.DamagedError) as error:
            raise Damaged(
                file, error, "; delete it, or add overwrite=true, to start over"
            ) from error
        if fields["format"] <= 3 and (description := fields.get("description")):
            description["settings"] = upgrade_settings_3(description["settings"])
        return Checkpoint(**fields)


@dataclass(frozen=True)
class Progress:
    """What a simulation has to show since it was last asked. It may cross a network."""

    rows: list[Row]
    metrics: tuple[Metric, ...]
    checkpoint: bytes | None = None
    model: bytes | None = None  # these three come at the end
    result: dict[str, Any] | None = None
    preparation: dict[str, Any] | None = None
    notes: tuple[str, ...] = ()  # on the data


def describe(settings: Settings, metrics: tuple[Metric, ...]) -> dict[str, Any]:
    """What config.yaml and the checkpoint both say about a run."""
    declared = [asdict(metric) for metric in metrics]
    return {"settings": settings.identity(), "code": dict(settings.code), "metrics": declared}
