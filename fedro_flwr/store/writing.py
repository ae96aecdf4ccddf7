"""A run's folder as its one writer sees it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from fedro_flwr.errors import UsageError
from fedro_flwr.files import StorageError, write_atomically
from fedro_flwr.settings import Settings
from fedro_flwr.store.checkpoint import Checkpoint, Progress
from fedro_flwr.store.identity import differences, extends
from fedro_flwr.store.layout import CHECKPOINT, CONFIG, FORMAT, MODEL, RESULT, ROUNDS, SWEEP, Row
from fedro_flwr.store.lock import locked
from fedro_flwr.store.reading import Run


class RunFolder:
    """Records one experiment. Make it with `RunFolder.claim`."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self._settings = path, settings
        self._columns: list[str] = []

    @classmethod
    @contextmanager
    def claim(cls, path: Path, settings: Settings) -> Iterator["RunFolder"]:
        """Lock `path` for this experiment. Refuses a folder that holds any other."""
        with locked(path):
            folder = cls(path, settings)
            folder._check()
            yield folder

    @property
    def done(self) -> bool:
        """Whether the experiment has its result. A failure is none: it is tried again."""
        if not (self.path / CONFIG).exists():
            return False
        run = Run.open(self.path)
        same = not differences(run.settings, self._settings.identity())
        return same and run.status in ("finished", "diverged")

    def checkpoint(self, relatives: Iterable[Run] = ()) -> bytes | None:
        """Where to go on from: the folder's own checkpoint, or the furthest among `relatives`
        that are this experiment with other `rounds`.
        """
        if (own := _read_checkpoint(self.path)) is not None:
            return own.to_bytes()
        identity = self._settings.identity()
        twins = (run for run in relatives if extends(run.settings, identity, done=0))
        found = ((run, _read_checkpoint(run.path)) for run in twins)
        usable = [c for run, c in found if c and extends(run.settings, identity, c.round)]
        return max(usable, key=lambda c: c.round).to_bytes() if usable else None

    def record(self, progress: Progress) -> None:
        """Store progress. Rows that begin at round 0 start the record anew, as after a resume."""
        if progress.rows and progress.rows[0]["round"] == 0:
            self._begin()
            self._columns = list(progress.rows[0])
            header = ",".join(self._columns) + "\n"
            write_atomically(self.path / ROUNDS, header + self._lines(progress.rows))
        elif progress.rows:
            try:
                with (self.path / ROUNDS).open("a", newline="") as file:
                    file.write(self._lines(progress.rows))
            except OSError as error:
                raise StorageError(self.path / ROUNDS, error) from error
        for name, content in ((CHECKPOINT, progress.checkpoint), (MODEL, progress.model)):
            if content is not None:
                write_atomically(self.path / name, content)
        if progress.result is not None:
            self._end(progress.result)

    def fail(self, error: str, traceback: str = "") -> None:
        """Record that the experiment could not be carried out. Its checkpoint stays."""
        self._begin()
        self._end({"status": "failed", "accuracy": None, "error": error, "traceback": traceback})

    def _check(self) -> None:
        if not (self.path / CONFIG).exists():
            for name in (SWEEP, ROUNDS, CHECKPOINT, MODEL, RESULT):
                if (self.path / name).exists():
                    raise UsageError(f"{self.path} holds {name} of something else; change out=")
            return
        run, new = Run.open(self.path), self._settings.identity()
        if not (keys := differences(old := run.settings, new)):
            return
        checkpoint = _read_checkpoint(self.path)
        done = checkpoint.round if checkpoint else (run.result or {}).get("rounds", 0)
        if extends(old, new, done):
            return
        held = ", ".join(f"{k}={old.get(k, 'default')}, not {new.get(k, 'default')}" for k in keys)
        if keys == ["rounds"] and new["rounds"] >= done:
            held += ", whose step sizes so far would have been different"
        raise UsageError(f"{self.path} holds a run with {held}; change out=")

    def _begin(self) -> None:
        (self.path / RESULT).unlink(missing_ok=True)  # first, or it would seem to be the new one's
        execution = json.loads(json.dumps(asdict(self._settings.execution), default=str))
        config = {"format": FORMAT, "settings": self._settings.identity(), "execution": execution}
        write_atomically(self.path / CONFIG, yaml.safe_dump(config, sort_keys=False))

    def _end(self, result: dict[str, Any]) -> None:
        content = {"format": FORMAT, **result}
        lines = (f"  {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in content.items())
        write_atomically(self.path / RESULT, "{\n" + ",\n".join(lines) + "\n}\n")

    def _lines(self, rows: list[Row]) -> str:
        cells = (
            ("" if row.get(k) is None else repr(row[k]) for k in self._columns) for row in rows
        )
        return "".join(",".join(line) + "\n" for line in cells)


def _read_checkpoint(folder: Path) -> Checkpoint | None:
    file = folder / CHECKPOINT
    return Checkpoint.from_bytes(file.read_bytes(), file) if file.exists() else None
