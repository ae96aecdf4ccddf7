"""All that a run needs in order to go on. Random draws are keyed, so none of their state is."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from fedro_flwr.errors import UsageError
from fedro_flwr.store.layout import CHECKPOINT, FORMAT, Row, check_format


@dataclass(frozen=True)
class Checkpoint:
    rows: list[Row]  # rounds 0 to the last that is done
    arrays: dict[str, np.ndarray]
    seconds: float  # of work so far

    @property
    def round(self) -> int:
        return len(self.rows) - 1

    def to_bytes(self) -> bytes:
        record = json.dumps({"format": FORMAT, "rows": self.rows, "seconds": self.seconds})
        return save({**self.arrays, "record": np.frombuffer(record.encode(), np.uint8)})

    @staticmethod
    def from_bytes(data: bytes, where: Any = CHECKPOINT) -> "Checkpoint":
        try:
            arrays = load(data)
            record = json.loads(arrays.pop("record").tobytes())
        except (SafetensorError, KeyError, ValueError) as error:
            raise UsageError(f"{where} is damaged ({error}); delete it to start over") from error
        record = check_format(record, where)
        return Checkpoint(record["rows"], arrays, record["seconds"])


@dataclass(frozen=True)
class Progress:
    """What a simulation has to show since it was last asked. It may cross a network."""

    rows: list[Row]
    checkpoint: bytes | None = None
    model: bytes | None = None  # these two come at the end
    result: dict[str, Any] | None = None
