"""Checks before runs are averaged: some only seem to differ, and some only seem alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedro_flwr._util.words import count
from fedro_flwr.settings.experiment import DIRICHLET
from fedro_flwr.store.identity import BASELINE, cell_name
from fedro_flwr.store.reading import Run


def without_idle_keys(runs: Sequence[Run]) -> list[Run]:
    """Reset the keys that had no effect on a run, so that old and new cells are pooled.

    Format 1 stored such a key's value, while later cells of the same sweep store the default.
    A sweep over such a key is left as it is, since its cells would become copies of each other.
    """
    runs = list(runs)
    for key in ("alpha", "lr"):
        if any(_is_idle(key, run) and run.settings[key] == BASELINE[key] for run in runs):
            reset = [
                replace(run, settings=run.settings | {key: BASELINE[key]})
                if _is_idle(key, run) and run.settings[key] != BASELINE[key]
                else run
                for run in runs
            ]
            if len({cell_name(run.settings) for run in reset}) == len(runs):
                runs = reset
    return runs


def caveats(runs: Sequence[Run]) -> Iterator[str]:
    versions = defaultdict[str, Counter[str]](Counter)
    for run in (run for run in runs if run.has_result):
        yield from run.corrections
        for target, digest in run.code.items():
            versions[target][digest] += 1
        yield from (f"{run.path.resolve().name}: {caveat}" for caveat in run.caveats)
    for target, found in versions.items():
        if len(found) > 1:
            yield (
                f"{count(found.total(), 'run')} come from {len(found)} versions of {target}, and "
                "are shown as one; run them again with overwrite=true"
            )


def _is_idle(key: str, run: Run) -> bool:
    if key == "alpha":
        return run.settings["partition"] not in DIRICHLET
    return bool(run.settings["schedule"].startswith("theorem5"))
