"""TensorBoard, W&B and MLflow behind one interface. Each gets the rows of rounds.csv."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from time import time
from types import ModuleType
from typing import Any, ClassVar, Protocol

from fedro_flwr._util.files import remove
from fedro_flwr._util.words import show
from fedro_flwr.store.layout import Row

PROJECT = "fedro-flwr"

_beginning = Lock()  # Cells begin at once, and would each log in, or create their sweep's group.


@dataclass(frozen=True)
class Curve:
    """What a tracker is told about a run."""

    folder: Path
    id: str  # The id stays the same when the run resumes.
    sweep: str | None  # The name of the sweep's folder, if the run is a cell.
    settings: Mapping[str, Any]


class Tracker(Protocol):
    module: ClassVar[str]  # The library to import.
    switches: ClassVar[Mapping[str, str]] = {}  # Defaults for variables that it reads on import.

    def __init__(self, library: ModuleType, curve: Curve) -> None:
        """Find the run's curve, or begin it."""

    def add(self, rows: Sequence[Row]) -> None:
        """Add what the curve lacks. The rows may begin again at round 0."""

    def close(self, status: str) -> None:
        """End with `finished`, `diverged`, `failed` or `unfinished`."""


class TensorBoard(Tracker):
    module = "tensorboard.summary"

    def __init__(self, library: ModuleType, curve: Curve) -> None:
        self.discard(curve.folder)  # A resumed run repeats all its rows.
        self._writer = library.Writer(str(curve.folder / "tensorboard"))
        self._last: dict[str, int] = {}

    def add(self, rows: Sequence[Row]) -> None:
        for name, value, step in _new_points(rows, self._last):
            self._writer.add_scalar(name, value, step=step)
        self._writer.flush()

    def close(self, status: str) -> None:
        self._writer.close()

    @staticmethod
    def discard(run: Path) -> None:
        folder = run / "tensorboard"
        remove(folder, [file.name for file in folder.glob("events.out.tfevents.*")])


class WandB(Tracker):
    module = "wandb"
    switches: ClassVar = {"WANDB_ERROR_REPORTING": "false"}
    _DEFAULTS: ClassVar = {
        "project": PROJECT,
        "silent": True,
        "console": "off",
        "save_code": False,
        "disable_git": True,
        "x_disable_meta": True,
        "x_disable_stats": True,
        "x_disable_machine_info": True,
        "x_save_requirements": False,
        "init_timeout": 20,
        "finish_timeout": 20,
        "finish_timeout_raises": True,
    }

    def __init__(self, library: ModuleType, curve: Curve) -> None:
        # The user's variables win. Both WANDB_X_NAME and WANDB__NAME set `x_name`.
        given = {name.replace("WANDB__", "WANDB_X_") for name in os.environ}
        defaults = self._DEFAULTS | {"run_group": curve.sweep}
        ours = {k: v for k, v in defaults.items() if f"WANDB_{k.upper()}" not in given}
        with _beginning:
            session = library.setup().settings
            online = session.mode not in ("offline", "dryrun", "disabled")
            if online and not (session.api_key or library.login(prompt=False, verify=False)):
                raise RuntimeError("no API key; run `wandb login`, or set WANDB_MODE=offline")
        self._run = run = library.init(
            id=curve.id,
            name=os.environ.get("WANDB_NAME") or curve.folder.name,
            config=dict(curve.settings),
            resume="allow" if online else None,
            reinit="create_new",
            settings=ours,
        )
        self._next = run.step  # The server knows which rounds have reached it.
        if run.offline:  # The new folder gets the whole curve, so it replaces the earlier ones.
            new = Path(run.dir).parent
            for earlier in {*new.parent.glob(f"offline-run-*-{curve.id}*")} - {new}:
                shutil.rmtree(earlier, ignore_errors=True)

    def add(self, rows: Sequence[Row]) -> None:
        for row in rows:
            if (step := int(row["round"] or 0)) >= self._next:
                measured = {name: value for name, value in row.items() if value is not None}
                self._run.log(measured, step=step, commit=True)
                self._next = step + 1

    def close(self, status: str) -> None:
        self._run.summary["status"] = status
        self._run.finish(exit_code=int(status in ("failed", "unfinished")))


class MLflow(Tracker):
    module = "mlflow"
    switches: ClassVar = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    }

    def __init__(self, library: ModuleType, curve: Curve) -> None:
        self._entities = library.entities
        with _beginning:
            self._client = client = library.MlflowClient()
            self._experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") or self._named_experiment()
            tags = {}
            if curve.sweep:
                sweep = self._find_or_create(f"sweep-{curve.sweep.encode().hex()}", curve.sweep, {})
                client.set_terminated(sweep.info.run_id)
                tags["mlflow.parentRunId"] = sweep.info.run_id
        run = self._find_or_create(curve.id, curve.folder.name, tags)
        self._id = run.info.run_id
        client.update_run(self._id, status="RUNNING")
        texts = {_allowed(name): show(value) for name, value in curve.settings.items()}
        client.set_tag(self._id, "rounds", texts.pop("rounds"))  # A param could never be raised.
        params = [self._entities.Param(k, v) for k, v in texts.items() if k not in run.data.params]
        client.log_batch(self._id, params=params, synchronous=True)
        self._last = {
            name: max(point.step for point in client.get_metric_history(self._id, name))
            for name in run.data.metrics
        }

    def add(self, rows: Sequence[Row]) -> None:
        now = int(1000 * time())
        rows = [{_allowed(name): value for name, value in row.items()} for row in rows]
        points = _new_points(rows, self._last)
        metrics = [self._entities.Metric(name, value, now, step) for name, value, step in points]
        self._client.log_batch(self._id, metrics, synchronous=True)

    def close(self, status: str) -> None:
        self._client.set_tag(self._id, "status", status)
        ending = {"failed": "FAILED", "unfinished": "KILLED"}.get(status, "FINISHED")
        self._client.set_terminated(self._id, ending)

    def _named_experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or PROJECT
        found = self._client.get_experiment_by_name(name)
        return found.experiment_id if found else self._client.create_experiment(name)

    def _find_or_create(self, our_id: str, name: str, tags: dict[str, str]) -> Any:
        """MLflow chooses its own ids, so ours is a tag."""
        if found := self._client.search_runs([self._experiment], f"tags.fedro_id = '{our_id}'"):
            return found[0]
        tags = tags | {"fedro_id": our_id}
        return self._client.create_run(self._experiment, tags=tags, run_name=name)


TRACKERS: dict[str, type[Tracker]] = {"tensorboard": TensorBoard, "wandb": WandB, "mlflow": MLflow}


def _new_points(rows: Sequence[Row], last: dict[str, int]) -> list[tuple[str, float, int]]:
    """The name, value and round of each number after its column's `last` round, which advances."""
    points = []
    for row in rows:
        step = int(row["round"] or 0)
        for name, value in row.items():
            if value is not None and name != "round" and step > last.get(name, -1):
                points.append((name, float(value), step))
                last[name] = step
    return points


def _allowed(name: str) -> str:
    """MLflow refuses most punctuation, which the names in a user's code may have."""
    return re.sub(r"[^\w.\- ]", "_", name)
