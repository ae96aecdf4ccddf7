"""A red team's search, from its keys to its verdict."""

from collections.abc import Sequence
from pathlib import Path
from shlex import quote
from textwrap import fill
from typing import TYPE_CHECKING

from fedro_flwr._util.words import printable
from fedro_flwr.board import Board
from fedro_flwr.compose.app import request_of
from fedro_flwr.compose.groups import PARTS
from fedro_flwr.compose.request import Request
from fedro_flwr.errors import UsageError, normalise, whole
from fedro_flwr.lab import display
from fedro_flwr.store.identity import cell_name
from fedro_flwr.store.journal import WORST, Journal
from fedro_flwr.store.migrations import as_begun

if TYPE_CHECKING:
    from fedro_flwr.search.verdict import Verdict

TRIALS, MOST_TRIALS = 40, 2000


def red_team(
    words: Sequence[str], keywords: dict[str, object] | None = None
) -> tuple["Verdict", Path]:
    """Search, show the progress, and say what was found. Returns the verdict and its folder."""
    request, trials = _read(words, dict(keywords or {}))
    # These imports load Ray and Optuna, which a slip in the keys should not wait for.
    from fedro_flwr.search.stages import search
    from fedro_flwr.search.target import Target

    for warning in request.warnings:
        display.warn(warning)
    target, out = Target.of(request.typed), request.out
    if request.is_parent:
        s = target.settings
        digest = cell_name(s.identity()).rpartition("-")[2]
        out = Path("redteam", f"{s.strategy.name.rpartition('.')[2]}-{digest}")
    with Journal.claim(out, target.settings, request.overwrite) as journal, Board() as board:
        target = Target.of(as_begun(request.typed, journal.settings.identity()))
        board.say(f"{display.heading(target.settings, attack=False)}; the search is kept in {out}")
        verdict = search(target, trials, journal, board)
    print()
    for line in verdict.lines():
        print(line if line.startswith(" ") else fill(printable(line), 100))
    for warning in verdict.warnings():
        display.warn(warning)
    file, s = str(out / WORST), target.settings
    if objects := "".join(f", {group}=..." for group in PARTS if getattr(s, group).instance):
        print(f"\nReplay it: lab.run(experiment={file!r}{objects})")
    else:
        own = " allow_code=true" if s.code else ""
        print(f"\nReplay it: python -m fedro_flwr.run experiment={quote(file)}{own}")
    return verdict, out


def _read(words: Sequence[str], keywords: dict[str, object]) -> tuple[Request, int]:
    trials, keys = keywords.pop("trials", TRIALS), []
    for word in words:
        key, _, value = word.partition("=")
        if normalise(key) == "trials":
            trials = int(value) if value.isdecimal() else value
        elif word in ("-m", "--multirun"):
            raise UsageError("the red team attacks one experiment; run it once for each rule")
        else:
            keys.append(word)
    request = request_of(["hydra.mode=RUN", *keys], keywords)
    if not request.typed.f:  # On the user's own data, nobody attacks unless a key asks for it.
        request = request_of(["hydra.mode=RUN", "attack=gaussian", *keys], keywords)
    if request.dry_run:
        raise UsageError("the red team has no dry_run; it plays about 60 runs more than its trials")
    return request, whole("trials", trials, least=1, most=MOST_TRIALS)
