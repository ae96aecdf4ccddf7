"""Run folders as readers see them. Reading takes no lock, and works while a run goes on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fedro_flwr.errors import UsageError
from fedro_flwr.settings import NO_ATTACK, Settings
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.checkpoint import Checkpoint
from fedro_flwr.store.files import begins_as_ours, read_config, read_result, read_rounds
from fedro_flwr.store.identity import BASELINE, differences, may_meet_silence
from fedro_flwr.store.layout import CONFIG, Damaged, Row
from fedro_flwr.store.migrations import as_begun

_START_OVER = ", and no checkpoint has a copy; restore it, or add overwrite=true to start over"


@dataclass(frozen=True)
class Run:
    """One run. What a damaged file held is taken from the checkpoint, and `damage` says so."""

    path: Path
    settings: dict[str, Any]  # The settings by command-line key.
    result: dict[str, Any] | None  # The contents of result.json, or None until the run has ended.
    metrics: tuple[Metric, ...] = ()  # The main metric is first. Empty if round 0 failed.
    code: Mapping[str, str] = field(default_factory=dict)
    damage: list[str] = field(default_factory=list)
    corrections: tuple[str, ...] = ()  # Why the run's command would give another result today.

    @staticmethod
    def open(path: Path | str) -> "Run":
        path, damage = Path(path), list[str]()
        try:
            config = read_config(path / CONFIG)
        except Damaged as error:
            if not (backup := Checkpoint.read_if_sound(path)) or not backup.description:
                ours = begins_as_ours(path / CONFIG) or backup
                remedy = _START_OVER if ours else "; restore it, or change out="
                raise Damaged(error.file, error.cause, remedy) from error
            config = backup.description
            damage.append(f"{error}; the checkpoint's copy is used")
        try:
            result = read_result(path)
        except Damaged as error:
            backup = Checkpoint.read_if_sound(path)
            current = backup and (backup.description or {}).get("settings") == config["settings"]
            result = backup.result if backup and current else None
            remedy = "the checkpoint's copy is used" if result else "its command makes it again"
            damage.append(f"{error}; {remedy}")
        metrics = tuple(Metric(**each) for each in config["metrics"])
        settings, code = BASELINE | config["settings"], config.get("code") or {}
        corrections = tuple(f"{path}: {each}" for each in config["corrections"])
        return Run(path, settings, result, metrics, code, damage, corrections)

    @property
    def status(self) -> str:
        """`finished`, `diverged`, `failed` or `unfinished`."""
        return self.result["status"] if self.result else "unfinished"

    @property
    def has_result(self) -> bool:
        return self.status in ("finished", "diverged")

    def measured(self, name: str) -> Any:
        """A field of the result, or None."""
        return self.result.get(name) if self.result else None

    def score(self, separator: str = " ") -> str:
        """The task's first metric and its final value, in words. Empty if there is none."""
        if not self.metrics or (value := self.measured(self.metrics[0].name)) is None:
            return ""
        return self.metrics[0].name + separator + self.metrics[0].show(value)

    @cached_property
    def rounds(self) -> list[Row]:
        """The rows of rounds.csv. A value that was not measured is None."""
        try:
            return read_rounds(self.path, self.measured("rounds"))
        except Damaged as error:
            if not (backup := Checkpoint.read_if_sound(self.path)):
                self.damage.append(f"{error}{_START_OVER}")
                return []
            self.damage.append(f"{error}; the checkpoint's copy is used")
            return [*backup.rows[:-1], backup.last_row or backup.rows[-1]]

    @property
    def is_calm(self) -> bool:
        """Whether nobody attacks, and no site is broken."""
        return bool(self.settings["attack"] == NO_ATTACK.name)

    @property
    def met_silence(self) -> bool:
        """Whether a reply may have been missing. Otherwise the key `missing` made no difference."""
        return may_meet_silence(self.settings) and (
            not self.rounds or any(row.get("missing") for row in self.rounds)
        )

    def settings_beside(self, other: Settings) -> dict[str, Any]:
        """The run's settings, with `missing` taken from `other` if it has made no difference."""
        return self.settings if self.met_silence else self.settings | {"missing": other.missing}

    def differences(self, other: Settings) -> list[str]:
        """The keys that keep a command with these settings from going on with this run."""
        identity = as_begun(other, self.settings).identity()
        return differences(self.settings_beside(other), identity, other.idle)

    @property
    def caveats(self) -> list[str]:
        """Why the run's result does not mean what it seems to."""
        found, played = [], self.rounds[1:] if self.has_result else []
        if played and all(row.get("kept") for row in played):
            found.append("it never trained: every round was skipped")
        if {row.get("attackers_heard") for row in played} - {None} == {0}:
            found.append(
                f"the rule never met the attack {self.settings['attack']}: it sent nothing, or "
                "only what the server rejects, such as NaN"
            )
        return found

    def all_damage(self) -> list[str]:
        """The list `damage`, after rounds.csv has been checked too."""
        _ = self.rounds
        return self.damage


def open_run(folder: Path) -> Run:
    """The run in `folder`. A folder of several runs is refused."""
    if (folder / CONFIG).exists():
        return Run.open(folder)
    if runs := sorted(folder.glob(f"*/{CONFIG}")):
        raise UsageError(f"{folder} is no run, but holds some; give one, such as {runs[0].parent}")
    raise UsageError(f"{folder} holds no run")


def find_runs(folder: Path | str, unreadable: list[str] | None = None) -> list[Run]:
    """The run in `folder`, or the cells of the sweep in it. A cell that cannot be opened is left
    out, and the reason is added to `unreadable`.
    """
    folder, runs = Path(folder), []
    single = (folder / CONFIG).exists()
    for config in [folder / CONFIG] if single else sorted(folder.glob(f"*/{CONFIG}")):
        try:
            runs.append(Run.open(config.parent))
        except UsageError as error:
            if unreadable is not None:
                unreadable.append(str(error))
    return runs
