"""Attacks by name, and the one way to call them all.

An attack is a function of the (h, d) honest updates. It returns one (d,) update that all attackers
send, (f, d) updates, or None for no reply. It is given whichever of these it names:

    f     the number of attackers in the round
    w     the server's model, flat
    t     the round, counted from 0
    rng   a NumPy generator
    rule  the server's rule, from (n, d) updates to a (d,) update
    own   the (f, d) updates that the attackers trained on flipped labels

Its other parameters are its options.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from inspect import Parameter, signature
from pathlib import Path
from pkgutil import iter_modules
from types import NoneType
from typing import Any, TypeAlias, get_args

import numpy as np

from fedro_flwr.errors import UsageError, normalise, unknown

Function: TypeAlias = Callable[..., Any]

SUPPLIED = frozenset({"f", "w", "t", "rng", "rule", "own"})
ATTACKS: dict[str, Function] = {
    name: getattr(import_module(f"{__package__}.{name}"), name)
    for _, name, _ in iter_modules([str(Path(__file__).parent)])
    if not name.startswith("_") and name != "registry"
}


@dataclass(frozen=True)
class Attack:
    name: str
    needs: frozenset[str]  # of SUPPLIED
    function: Function
    options: tuple[tuple[str, Any], ...] = ()

    def __call__(self, honest: np.ndarray, **supplied: Any) -> np.ndarray | None:
        """The attackers' (f, d) updates. `f` is always wanted; what is not needed is ignored."""
        if missing := (self.needs | {"f"}) - supplied.keys():
            raise UsageError(f"the attack {self.name} must be given {', '.join(sorted(missing))}")
        f, d = supplied["f"], honest.shape[1]
        # A round that sampled only attackers looks to them like one where nobody moved.
        seen = honest.view() if len(honest) else np.zeros((1, d), honest.dtype)
        seen.flags.writeable = False
        with np.errstate(all="ignore"):  # diverging is a result, not a fault
            given = {name: supplied[name] for name in self.needs}
            if (sent := self.function(seen, **given, **dict(self.options))) is None:
                return None
            sent = np.asarray(sent)
            if sent.shape not in ((d,), (f, d)) or sent.dtype.kind not in "biuf":
                raise UsageError(
                    f"the attack {self.name} must return real numbers of shape ({d},) or "
                    f"({f}, {d}), or None, not {sent.dtype} of shape {sent.shape}"
                )
            return np.broadcast_to(sent, (f, d)).astype(honest.dtype, order="C")


def make_attack(attack: str | Function, /, **options: Any) -> Attack:
    """Check an attack, named or your own, and bind its options.

    >>> make_attack("ipm", factor=3)(np.array([[1.0], [3.0]]), f=2)
    array([[-6.],
           [-6.]])
    """
    if isinstance(attack, str):
        if normalise(attack) not in ATTACKS:
            raise unknown("attack", attack, ATTACKS)
        attack = ATTACKS[normalise(attack)]
    elif not callable(attack):
        raise UsageError(f"an attack is a name or a function of the honest updates, not {attack!r}")
    name = getattr(attack, "__name__", type(attack).__name__)
    function = _as_trained if attack is ATTACKS["label_flip"] else attack

    parameters = list(signature(function).parameters.values())
    if not parameters or parameters[0].kind >= Parameter.KEYWORD_ONLY:
        raise UsageError(f"the attack {name} must take the honest updates as its first argument")
    named = {p.name: p for p in parameters[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    own_options = {key: p for key, p in named.items() if key not in SUPPLIED}
    open_ended = parameters[-1].kind is Parameter.VAR_KEYWORD
    for key in sorted(options.keys() - own_options.keys()):
        if key in SUPPLIED or not open_ended:
            raise unknown(f"option of {name}", key, own_options)
    for key, parameter in own_options.items():
        _check(name, parameter, options.get(key, parameter.default))
    return Attack(name, SUPPLIED.intersection(named), function, tuple(sorted(options.items())))


def _check(attack: str, option: Parameter, value: Any) -> None:
    if value is Parameter.empty:
        raise UsageError(f"the attack {attack} needs a value for its option {option.name}")
    if attack in ATTACKS and hasattr(option.annotation, "__metadata__"):  # a type from `_options`
        kind, check = get_args(option.annotation)
        if value is not None or NoneType not in get_args(kind):
            check(option.name, value)


def _as_trained(honest: np.ndarray, *, own: np.ndarray) -> np.ndarray:
    """`label_flip` has done its work by now, in training."""
    return own
