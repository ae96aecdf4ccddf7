"""The earlier rounds that a server's folder can go back to: the latest, and older ones ever fewer.

The starting model stays too, and so do the rounds before alerts. Each round is a second name for
the file that was the state then, so it costs no writing.
"""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from fedro_flwr._util.files import PRIVATE, StorageError, remove, write_atomically

ROUNDS = "rounds"
# By default the rounds may take the disk space of this many models, or this many bytes if more.
MODELS, LEAST_BYTES = 10, 2**26
FEWEST, MOST = 3, 10  # The limits on the number of rounds that are kept by default.
LEAD = 5  # A fault may begin so many rounds before its alert.


def file_of(folder: Path, t: int) -> Path:
    return folder / ROUNDS / f"{t}.safetensors"


def saved_rounds(folder: Path) -> list[int]:
    files = (folder / ROUNDS).glob("*.safetensors")
    return sorted(int(file.stem) for file in files if file.stem.isdecimal())


def drop_from(folder: Path, t: int) -> None:
    """Remove the rounds from t on, whose training has been undone or begun anew."""
    _remove(folder, [each for each in saved_rounds(folder) if each >= t])


def set_aside(folder: Path, rounds: Sequence[int]) -> None:
    for file in (file_of(folder, t) for t in rounds):
        try:
            file.replace(file.with_suffix(".damaged"))
        except OSError as error:
            raise StorageError(file, error) from error


def add(state: Path, t: int) -> None:
    if (file := file_of(state.parent, t)).exists():
        return
    try:
        file.parent.mkdir(0o700, exist_ok=True)
        try:
            os.link(state, file)
        except OSError:  # A network share may have no hard links.
            write_atomically(file, state.read_bytes(), PRIVATE)
    except OSError as error:
        raise StorageError(file, error) from error


def before_alert(folder: Path, t: int) -> set[int]:
    """The last saved round before an alert in round t, and the last before its fault's start."""
    rounds = saved_rounds(folder)
    return {max((x for x in rounds if x < end), default=0) for end in (t, t - LEAD)}


def thin(state: Path, keep: int | None, model_bytes: int, before_alerts: Sequence[int]) -> None:
    """Leave the starting model, `keep` other rounds, and twice as many of those before alerts."""
    if keep is None:
        fitting = round(max(MODELS * model_bytes, LEAST_BYTES) / state.stat().st_size)
        keep = min(max(fitting, FEWEST), MOST)
    rounds = saved_rounds(state.parent)
    marked = [t for t in rounds if t and t in before_alerts]
    others = [t for t in rounds if t not in marked]
    kept = {*thinned(others, keep + (0 in others)), *thinned(marked, 2 * keep)}
    _remove(state.parent, sorted({*rounds} - kept))


def thinned(rounds: Sequence[int], keep: int) -> list[int]:
    """Drop the round whose neighbours' ages are most alike, until only so many are left.

    >>> kept = []
    >>> for t in range(1, 101):
    ...     kept = thinned([*kept, t], 10)
    >>> kept
    [1, 49, 65, 81, 89, 94, 96, 98, 99, 100]
    """
    kept = [*rounds]
    while len(kept) > max(keep, 2):
        ages = [math.log(kept[-1] + 2 - t) for t in kept]
        del kept[min(range(1, len(kept) - 1), key=lambda k: ages[k - 1] - ages[k + 1])]
    return kept[-keep:]


def _remove(folder: Path, rounds: Sequence[int]) -> None:
    remove(folder / ROUNDS, (file_of(folder, t).name for t in rounds))
