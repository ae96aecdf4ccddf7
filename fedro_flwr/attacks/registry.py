"""Attacks by name, and a user's own.

Each attack is a file that defines, under the file's name, a function as `function.py` describes.
To do more than a function can, the file also defines a subclass of `FunctionAttack` that runs it.
"""

from collections.abc import Callable
from importlib import import_module
from inspect import Parameter
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, TypeAlias

from fedro_flwr._util.options import check_option
from fedro_flwr._util.signatures import named_parameters, parameters, takes_any_keyword
from fedro_flwr.attacks.contract import Attack
from fedro_flwr.attacks.function import SUPPLIED, FunctionAttack
from fedro_flwr.errors import UsageError, normalise, unknown

Function: TypeAlias = Callable[..., Any]

_MODULES = {
    name: import_module(f"{__package__}.{name}")
    for _, name, _ in iter_modules([str(Path(__file__).parent)])
    if name != "registry"
}
ATTACKS: dict[str, Function] = {
    name: getattr(module, name) for name, module in _MODULES.items() if hasattr(module, name)
}
# The attacks that are subclasses of HonestClient. They are imported late, since they need torch.
CLIENT_ATTACKS = {
    "dba": "fedro_flwr.clients.published.DBA",
    "neurotoxin": "fedro_flwr.clients.published.Neurotoxin",
    "constrain_and_scale": "fedro_flwr.clients.published.ConstrainAndScale",
    "optimised_trigger": "fedro_flwr.clients.published.OptimisedTrigger",
}


def make_attack(attack: str | Function, /, **options: Any) -> FunctionAttack:
    """Check an attack, and bind its options.

    Args:
        attack: A name such as "alie", or a function of your own.
        **options: The attack's options, such as `z`.

    Returns:
        A function from the (h, d) honest updates and `f=` to the attackers' (f, d) updates.

    Examples:
        >>> import numpy as np
        >>> make_attack("ipm", factor=3)(np.array([[1.0], [3.0]]), f=2)
        array([[-6.],
               [-6.]])
    """
    if isinstance(attack, str):
        if path := CLIENT_ATTACKS.get(normalise(attack)):
            raise UsageError(f"the attack {attack} is a client that trains; use the class {path}")
        if normalise(attack) not in ATTACKS:
            raise unknown("attack", attack, ATTACKS)
        attack = ATTACKS[normalise(attack)]
    elif not callable(attack):
        raise UsageError(f"an attack is a name or a function of the honest updates, not {attack!r}")
    name = getattr(attack, "__name__", type(attack).__name__)
    if isinstance(attack, type):
        attack, options = _instance(attack, options), {}
    if not (every := parameters(attack)) or every[0].kind >= Parameter.KEYWORD_ONLY:
        raise UsageError(f"the attack {name} must take the honest updates as its first argument")

    named = named_parameters(attack, skip=1)
    needs = SUPPLIED.intersection(named)
    own_options = {key: parameter for key, parameter in named.items() if key not in needs}
    for key in sorted(options.keys() - own_options.keys()):
        if key in SUPPLIED or not takes_any_keyword(attack):
            raise unknown(f"option of {name}", key, own_options)
    built_in = ATTACKS.get(name) is attack
    for key, parameter in own_options.items():
        if (value := options.get(key, parameter.default)) is Parameter.empty:
            raise UsageError(f"the attack {name} needs a value for its option {key}")
        if built_in:
            check_option(key, parameter.annotation, value)
    runner = _runner(attack) if built_in else FunctionAttack
    may_stay_silent = not built_in or name == "silent"
    return runner(name, needs, attack, tuple(sorted(options.items())), may_stay_silent)


def build_attack(attack: str | Function, /, **options: Any) -> Attack:
    """Build a run's attack: a subclass of `Attack`, or anything that `make_attack` takes."""
    if isinstance(attack, type) and issubclass(attack, Attack):
        return _instance(attack, options)
    if isinstance(attack, type) and hasattr(attack, "craft") and "__call__" not in dir(attack):
        raise UsageError(
            f"the attack {attack.__name__} has craft, so it must inherit from "
            f"{Attack.__module__}.Attack"
        )
    return make_attack(attack, **options)


def _instance(kind: type, options: dict[str, Any]) -> Any:
    try:
        return kind(**options)
    except TypeError as error:
        raise UsageError(f"cannot build the attack {kind.__name__}: {error}") from error


def _runner(function: Function) -> type[FunctionAttack]:
    own = vars(_MODULES[function.__name__]).values()
    classes = (c for c in own if isinstance(c, type) and c.__module__ == function.__module__)
    return next((c for c in classes if issubclass(c, FunctionAttack)), FunctionAttack)


FAULTS = frozenset(name for name, each in ATTACKS.items() if _runner(each).is_fault)
