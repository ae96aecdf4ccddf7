"""What an option was in a run that did not store it, since runs store only what was changed."""

from collections.abc import Sequence
from inspect import Parameter
from typing import Any

from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.aggregators.registry import RULES, STEPS, split_name
from fedro_flwr.attacks.registry import ATTACKS
from fedro_flwr.errors import UsageError
from fedro_flwr.reporting.labels import NOT_TAKEN, UNSET
from fedro_flwr.settings import Settings
from fedro_flwr.settings.keys import keys
from fedro_flwr.store.reading import Run


def values_of(key: str, runs: Sequence[Run]) -> list[Any]:
    """For each run, the key's value. A user's code is never imported to learn its defaults."""
    if key == "missing":
        return _missing(runs)
    group, _, option = key.partition(".")
    takers = {run.settings.get(group) for run in runs if option and key in run.settings}
    lacking = {str(run.settings.get(group)) for run in runs if key not in run.settings}
    defaults = {
        name: _defaults(group, name).get(option, UNSET if name in takers else NOT_TAKEN)
        for name in lacking
    }
    return [run.settings.get(key, defaults.get(str(run.settings.get(group)))) for run in runs]


def _missing(runs: Sequence[Run]) -> list[str]:
    """The default has changed, and must not split the runs to which it made no difference."""
    cases = [(run.settings["attack"], run.settings["availability"]) for run in runs]
    matters = {case for case, run in zip(cases, runs, strict=True) if run.met_silence}
    return [
        run.settings["missing"] if case in matters else keys(Settings)["missing"].default
        for case, run in zip(cases, runs, strict=True)
    ]


def _defaults(group: str, name: str) -> dict[str, Any]:
    if group == "data":
        from fedro_flwr.data.own import OPTIONS

        if name in OPTIONS:
            return {option: key.default for option, key in keys(OPTIONS[name]).items()}
    parameters = (p for each in _builders(group, name) for p in named_parameters(each).values())
    return {p.name: p.default for p in parameters if p.default is not Parameter.empty}


def _builders(group: str, name: str) -> list[Any]:
    known: dict[str, Any] = ATTACKS if group == "attack" else {}
    if group == "strategy":
        try:
            rule, steps = split_name(name)
        except UsageError:
            return []
        return [RULES[rule], *(STEPS[step] for step in steps)]
    if group == "data":
        from fedro_flwr.data.images.catalogue import DATA

        known = DATA
    elif group == "model":
        from fedro_flwr.models.builtin import MODELS  # loads torch

        known = MODELS
    return [known[name]] if name in known else []
