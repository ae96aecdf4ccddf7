"""What an option was in a run that did not store it, since runs store only what was changed."""

from collections.abc import Sequence
from contextlib import suppress
from inspect import Parameter
from pkgutil import resolve_name
from typing import Any

from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.aggregators.registry import RULES, STEPS, split_name
from fedro_flwr.attacks.registry import ATTACKS, CLIENT_ATTACKS
from fedro_flwr.clients.options import defaults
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
    """Each run's `missing`. Runs to which it made no difference show its present default.

    That default has changed between releases, and must not split such runs into two cells.
    """
    cases = [(run.settings["attack"], run.settings["availability"]) for run in runs]
    matters = {case for case, run in zip(cases, runs, strict=True) if run.met_silence}
    return [
        run.settings["missing"] if case in matters else keys(Settings)["missing"].default
        for case, run in zip(cases, runs, strict=True)
    ]


def _defaults(group: str, name: str) -> dict[str, Any]:
    """The default of each option of a built-in rule, attack, data set or model."""
    builders: list[Any] = []
    if group == "strategy":
        with suppress(UsageError):
            rule, steps = split_name(name)
            builders = [RULES[rule], *(STEPS[step] for step in steps)]
    elif group == "attack" and name in CLIENT_ATTACKS:
        return defaults(resolve_name(CLIENT_ATTACKS[name]))
    elif group == "attack":
        builders = [ATTACKS.get(name)]
    elif group == "data":
        from fedro_flwr.data.images.catalogue import DATA
        from fedro_flwr.data.own import OPTIONS

        if name in OPTIONS:
            return {option: key.default for option, key in keys(OPTIONS[name]).items()}
        builders = [DATA.get(name)]
    elif group == "model":
        # The import is here because it loads torch.
        from fedro_flwr.models.builtin import MODELS

        builders = [MODELS.get(name)]
    parameters = (p for each in builders if each for p in named_parameters(each).values())
    return {p.name: p.default for p in parameters if p.default is not Parameter.empty}
