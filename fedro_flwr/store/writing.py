"""A run's folder as its one writer sees it."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import Any

import yaml

from fedro_flwr._util.files import StorageError, remove, write_atomically
from fedro_flwr._util.words import show
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Settings
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store import tracking
from fedro_flwr.store.checkpoint import Checkpoint, Progress, describe
from fedro_flwr.store.files import begins_as_ours, write_json
from fedro_flwr.store.identity import cell_name, differences, extends
from fedro_flwr.store.layout import (
    CHECKPOINT,
    CONFIG,
    CURVE,
    FORMAT,
    MODEL,
    PREPARATION,
    RESULT,
    ROUNDS,
    SWEEP,
    Damaged,
    Row,
    report_files,
)
from fedro_flwr.store.lock import locked
from fedro_flwr.store.migrations import as_begun, upgrade_settings_3
from fedro_flwr.store.reading import Run

# A run's files are deleted in this order, so that an interrupted deletion leaves no stray result.
_FILES = (RESULT, PREPARATION, MODEL, CHECKPOINT, ROUNDS, CURVE, CONFIG)


def config_text(settings: Settings, metrics: tuple[Metric, ...]) -> str:
    """A run's config.yaml, which `experiment=` replays."""
    execution = json.loads(json.dumps(asdict(settings.execution), default=str))
    config = {"format": FORMAT, **describe(settings, metrics), "execution": execution}
    return yaml.safe_dump(config, sort_keys=False)


class RunFolder:
    """Records one experiment. To write, make it with `RunFolder.claim`."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self._asked = path, settings
        self._columns: list[str] = []
        self._metrics: tuple[Metric, ...] = ()
        self._replacing = False  # Whether a run that is to be overwritten is still on disk.
        self._tracking: tracking.Tracking | None = None

    @classmethod
    @contextmanager
    def claim(
        cls, path: Path, settings: Settings, overwrite: bool = False
    ) -> Iterator["RunFolder"]:
        """Lock `path` for this experiment. Refuses a folder that holds any other.

        With `overwrite`, the other run stays until this one has a round to record in its place.
        """
        with locked(path):
            folder = cls(path, settings)
            folder._replacing = overwrite and folder._holds_a_run()
            if not folder._replacing:
                folder._check()
            try:
                if settings.execution.log:
                    folder._prepare_tracker()
                yield folder
            finally:
                if folder._tracking:
                    folder._tracking.close("unfinished")

    @cached_property
    def stored(self) -> Run | None:
        """What the folder held when it was first looked at, if that can be told."""
        with suppress(UsageError):  # `claim` reports this error.
            return None if self._replacing else self._open()
        return None

    @cached_property
    def settings(self) -> Settings:
        """The settings to run with. A stored run keeps what its keys meant when it began."""
        return as_begun(self._asked, self.stored.settings) if self.stored else self._asked

    @property
    def damage(self) -> list[str]:
        return self.stored.all_damage() if self.stored else []

    @property
    def warnings(self) -> list[str]:
        begun = self.settings.identity()
        kept = [
            f"a stored run began with {key}={show(begun[key])}, and keeps that; add "
            "overwrite=true to run it anew"
            for key in differences(self._asked.identity(), begun)
        ]
        return [*self.damage, *kept, *(self.stored.corrections if self.stored else ())]

    @property
    def done(self) -> bool:
        """Whether the experiment has its result, in files that need no mending.

        A failure is no result: it is tried again.
        """
        if not (run := self.stored) or not run.has_result or run.differences(self._asked):
            return False
        return not (self.damage and Checkpoint.read_if_sound(self.path))

    def checkpoint(self, relatives: Iterable[Run] = ()) -> Checkpoint | None:
        """Where to go on from: the folder's own checkpoint, or the furthest among `relatives`
        that are this experiment with other `rounds`.
        """
        if self._replacing:
            return None
        if (own := Checkpoint.read(self.path)) is not None:
            return own
        usable = []
        for run in relatives:
            if extends(run.settings, self.settings, done=0) and not self._changed_code(run):
                with suppress(UsageError):  # A relative's unreadable checkpoint is passed over.
                    found = Checkpoint.read(run.path)
                    if found and extends(run.settings, self.settings, found.round):
                        usable.append(found)
        return max(usable, key=lambda checkpoint: checkpoint.round, default=None)

    def check_code(self) -> None:
        """Refuse to reuse what the user's code gave before it was edited."""
        if not (run := self.stored) or not (run.has_result or (self.path / CHECKPOINT).exists()):
            return
        if changed := self._changed_code(run):
            raise UsageError(
                f"the code of {' and '.join(changed)} has changed since {self.path} was run; add "
                "overwrite=true to start afresh, or change out= to keep both"
            )

    def record(self, progress: Progress) -> None:
        """Store progress. Rows that begin at round 0 start the record anew, as after a resume."""
        if progress.rows and progress.rows[0]["round"] == 0:
            self._metrics = progress.metrics
            self._begin()
            self._columns = list(progress.rows[0])
            write_atomically(self.path / ROUNDS, self._lines(progress.rows, header=True))
        elif progress.rows:
            try:
                with (self.path / ROUNDS).open("a", newline="") as file:
                    file.write(self._lines(progress.rows))
            except OSError as error:
                raise StorageError(self.path / ROUNDS, error) from error
        for name, content in ((CHECKPOINT, progress.checkpoint), (MODEL, progress.model)):
            if content is not None:
                write_atomically(self.path / name, content)
        if progress.preparation is not None:
            write_json(self.path / PREPARATION, progress.preparation)
        # The tracker comes before the result, so a run that is killed here still resumes.
        self._track(progress.rows, progress.result)
        if progress.result is not None:
            write_json(self.path / RESULT, progress.result)

    def fail(self, error: str, traceback: str = "") -> None:
        """Record that the experiment could not be carried out. Its checkpoint stays."""
        if self._replacing:
            raise UsageError(f"{error}; nothing in {self.path} was discarded")
        self._metrics = self._metrics or (self.stored.metrics if self.stored else ())
        self._begin()
        result = {"status": "failed", "accuracy": None, "error": error, "traceback": traceback}
        write_json(self.path / RESULT, result)
        self._track([], result)

    def discard(self) -> None:
        """Delete the run that `overwrite` is to replace, and its report."""
        if self._replacing:
            tracking.discard(self.path)
            remove(self.path, (*report_files(self.path), *_FILES))
            self._replacing = False

    def _prepare_tracker(self) -> None:
        """An ended run sends what its tracker lacks. One that starts over may need a new curve."""
        if not (run := self.stored):
            return
        if self.done:
            self._track(run.rounds, run.result)
        elif self._changed_code(run):  # `check_code` allows this before the first checkpoint.
            tracking.discard(self.path)

    def _track(self, rows: list[Row], result: Mapping[str, Any] | None) -> None:
        if rows and not self._tracking and (log := self.settings.execution.log):
            self._tracking = tracking.Tracking(log, self.path, self.settings.identity())
        if self._tracking:
            self._tracking.add(rows)
            if result:
                self._tracking.close(result["status"])

    def _open(self) -> Run | None:
        if not any((self.path / name).exists() for name in (CONFIG, CHECKPOINT)):
            return None
        try:
            return Run.open(self.path)
        except Damaged as error:
            if self.path.name != cell_name(identity := self._asked.identity()):
                raise
            damage = Damaged(error.file, error.cause, "; the folder's name says what it held")
            if Checkpoint.read(self.path):  # Only format 1's checkpoints lack the settings.
                identity = upgrade_settings_3(identity)
            return Run(self.path, identity, None, damage=[str(damage)])

    def _changed_code(self, run: Run) -> list[str]:
        """The import paths whose code was edited. Format 1 has no digests, so none counts there."""
        return [name for name, now in self.settings.code.items() if run.code.get(name, now) != now]

    def _check(self) -> None:
        """Refuse a folder whose files this experiment may not reuse or continue."""
        if (run := self._open()) is None:
            for name in (SWEEP, ROUNDS, MODEL, PREPARATION, RESULT):
                if (self.path / name).exists():
                    raise UsageError(f"{self.path} holds {name} of something else; change out=")
        elif keys := run.differences(self._asked):
            self._check_extension(run, keys)
        self.check_code()

    def _check_extension(self, run: Run, keys: list[str]) -> None:
        """Refuse a run that differs in `keys`, unless it only needs another number of rounds."""
        old, new = run.settings_beside(self.settings), self.settings.identity()
        checkpoint = Checkpoint.read(self.path)
        done = checkpoint.round if checkpoint else run.measured("rounds") or 0
        if extends(old, self.settings, done):
            return
        held = ", ".join(f"{k}={old.get(k, 'default')}, not {new.get(k, 'default')}" for k in keys)
        if keys == ["rounds"] and new["rounds"] >= done:
            held += ", whose step sizes so far would have been different"
        raise UsageError(
            f"{self.path} holds a run with {held}; change out=, or add overwrite=true to replace it"
        )

    def _holds_a_run(self) -> bool:
        """Whether there is a run to overwrite. Other programs' files of its names are refused."""
        ours = begins_as_ours(self.path / CONFIG)
        with suppress(UsageError):
            ours = ours or bool(Checkpoint.read(self.path) or self._open())
        if not ours and any((self.path / name).exists() for name in (CONFIG, CHECKPOINT)):
            raise UsageError(f"{self.path} does not look like a run, so it stays; change out=")
        return ours

    def _begin(self) -> None:
        self.discard()
        # Delete the old result first, or a crash could leave it beside the new settings.
        remove(self.path, [RESULT])
        write_atomically(self.path / CONFIG, config_text(self.settings, self._metrics))

    def _lines(self, rows: list[Row], header: bool = False) -> str:
        text = StringIO()
        writer = csv.DictWriter(text, self._columns, extrasaction="ignore", lineterminator="\n")
        if header:
            writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()
