"""The model with which a run begins, where that is not a new one."""

from dataclasses import replace
from hashlib import file_digest
from pathlib import Path

from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Settings
from fedro_flwr.store.layout import MODEL
from fedro_flwr.store.reading import Run


def with_start_checked(s: Settings) -> Settings:
    """The path is made absolute. The model's digest tells if that run is made anew later."""
    if s.start is None:
        return s
    path = Path(s.start).expanduser().resolve()
    if not (path / MODEL).is_file():
        raise UsageError(f"start={s.start} must be the folder of a finished run, with its {MODEL}")
    if (status := Run.open(path).status) != "finished":
        raise UsageError(f"start={s.start} has no model to start from: its status is {status}")
    with (path / MODEL).open("rb") as file:
        digest = file_digest(file, "sha256").hexdigest()[:16]
    return replace(s, start=str(path), code={**s.code, f"the model in {path}": digest})
