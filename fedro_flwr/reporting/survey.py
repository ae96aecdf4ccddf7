"""What a folder holds at this moment. One damaged cell does not hide the others."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedro_flwr.errors import UsageError
from fedro_flwr.reporting.words import count
from fedro_flwr.store import Run
from fedro_flwr.store.layout import CONFIG, SWEEP
from fedro_flwr.store.reading import read_versioned

STATUSES = ("finished", "diverged", "failed", "unfinished")


@dataclass(frozen=True)
class Survey:
    name: str
    runs: list[Run]
    options: dict[str, Any]  # the sweep's own, for its report
    waiting: int  # planned cells that have not started
    problems: list[str]

    @property
    def tally(self) -> str:
        statuses = Counter(run.status for run in self.runs) + Counter({"not started": self.waiting})
        parts = ", ".join(f"{n} {s}" for s in (*STATUSES, "not started") if (n := statuses[s]))
        return f"{count(statuses.total(), 'run')}: {parts}"


def survey(folder: Path) -> Survey:
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder; give the out= of a run or a sweep")
    plan = read_versioned(folder / SWEEP) if (folder / SWEEP).exists() else {}
    single = (folder / CONFIG).exists()
    paths = [folder] if single else sorted(file.parent for file in folder.glob(f"*/{CONFIG}"))
    runs, problems = list[Run](), list[str]()
    for path in paths:
        try:
            runs.append(run := _open(path))
            if run.result and run.status == "failed":
                problems.append(f"{path.resolve().name} failed: {run.result.get('error')}")
            _ = run.rounds  # read once, so that all figures show the same moment
        except UsageError as error:
            problems.append(f"left out: {error}")
    if not runs:
        raise UsageError(problems[0].removeprefix("left out: ") if problems else _empty(folder))
    waiting = set(plan.get("cells") or ()) - {path.name for path in paths}
    name = str(plan.get("experiment") or folder.resolve().name)
    return Survey(name, runs, dict(plan.get("report") or {}), len(waiting), problems)


def _open(path: Path) -> Run:
    try:
        run = Run.open(path)
        sound = run.status in STATUSES and 0 <= (run.accuracy or 0) <= 1
    except (KeyError, TypeError):
        sound = False
    if not sound:
        raise UsageError(f"{path} is damaged: its settings, status or accuracy cannot be read")
    return run


def _empty(folder: Path) -> str:
    if (folder / SWEEP).exists():
        return f"no cell of the sweep in {folder} has started yet"
    deeper = sorted(folder.glob(f"*/{SWEEP}"))
    return f"{folder} holds no runs" + (f"; did you mean {deeper[0].parent}?" if deeper else "")
