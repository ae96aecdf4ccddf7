"""An attack that is a function of the (h, d) honest updates, as most are.

The function returns one (d,) update that all attackers send, (f, d) updates, or None for no reply.
It is given whichever of these it names:

    f                    the number of attackers in the round
    fhat                 the server's estimate of f, or None if its rule uses none
    w                    the server's model, flat
    layers               for each of the model's arrays, the `span` in w and the `shape`
    t                    the round, counted from 0
    rng                  a NumPy generator
    rule                 the server's rule, from (n, d) updates to a (d,) update
    own                  the (f, d) updates that the attackers trained on flipped labels
    state                None at first, and then what the function last returned beside its updates
    gradient             the gradient of the loss at w, on a large batch of all clients' data
    gradient_at          a function from any flat model to the gradient at that model
    validation_gradient  the gradient at w on the server's examples
    class_gradient       a function from a class's number to the gradient at w on that class

Its other parameters are its options.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedro_flwr._util import trees
from fedro_flwr._util.flat import flatten, layers, unflatten
from fedro_flwr._util.signatures import named_parameters
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks.contract import Attack, Batch, Holdings, Model, View
from fedro_flwr.attacks.labels import flipped
from fedro_flwr.errors import UsageError

_GRADIENTS: dict[str, Batch] = {"gradient": "training", "validation_gradient": "validation"}
SUPPLIED = frozenset(
    {"f", "fhat", "w", "layers", "t", "rng", "rule", "own", "state"}
    | {"gradient_at", "class_gradient", *_GRADIENTS}
)


@dataclass
class FunctionAttack(Attack):
    name: str
    needs: frozenset[str]  # The names in SUPPLIED that the function takes.
    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()
    may_stay_silent: bool = True
    is_fault = False  # Whether this is a broken site that means no harm.

    def __post_init__(self) -> None:
        self.trains = self.needs_classes = "own" in self.needs
        self.needs_validation = "validation_gradient" in self.needs

    def __call__(self, honest: np.ndarray, **supplied: Any) -> np.ndarray | None:
        """The attackers' (f, d) updates. `f` is required, and values not needed are ignored."""
        defaults = {"state": None, "fhat": None, "layers": layers([np.empty(honest.shape[1])])}
        return self._updates(honest, defaults | supplied)[0]

    def option(self, name: str) -> Any:
        return dict(self.options).get(name, named_parameters(self.function)[name].default)

    def poison(self, data: Holdings) -> Holdings:
        return data._replace(y=flipped(data.y, data.classes))

    @np.errstate(all="ignore")
    def craft(self, view: View, state: Tree) -> tuple[list[Model] | None, Tree]:
        w = flatten(view.w)

        def updates(models: Sequence[Model]) -> np.ndarray:
            return np.array([flatten(model) - w for model in models]).reshape(-1, len(w))

        known = {"f": len(view.members), "w": w, "t": view.t - 1, "rng": view.rng}
        known |= {"fhat": view.fhat, "layers": layers(view.w), "state": state}
        own = None if view.own is None else updates(view.own)
        optional = {"own": own, "rule": view.rule, "gradient_at": view.gradient_at}
        known |= {name: value for name, value in optional.items() if value is not None}
        if view.gradient:
            known["class_gradient"] = view.gradient
            known |= {k: view.gradient(_GRADIENTS[k]) for k in self.needs & _GRADIENTS.keys()}
        sent, state = self._updates(updates(view.honest), known)
        return None if sent is None else [unflatten(w + update, view.w) for update in sent], state

    @np.errstate(all="ignore")  # A run that diverges is a result, and needs no warning.
    def _updates(self, honest: np.ndarray, known: dict[str, Any]) -> tuple[np.ndarray | None, Tree]:
        if missing := (self.needs | {"f"}) - known.keys():
            raise UsageError(f"the attack {self.name} must be given {', '.join(sorted(missing))}")
        f, d, state = known["f"], honest.shape[1], known["state"]
        # If a round sampled only attackers, they see one honest update of zeros.
        seen = honest.view() if len(honest) else np.zeros((1, d), honest.dtype)
        seen.flags.writeable = False
        sent = self.function(seen, **{key: known[key] for key in self.needs}, **dict(self.options))
        if "state" in self.needs and isinstance(sent, tuple) and len(sent) == 2:
            sent, state = sent
        if sent is None:
            return None, state
        sent = trees.as_array(sent)
        if sent.shape not in ((d,), (f, d)) or sent.dtype.kind not in "biuf":
            raise UsageError(
                f"the attack {self.name} must return real numbers of shape ({d},) or "
                f"({f}, {d}), or None, not {sent.dtype} of shape {sent.shape}"
            )
        return np.broadcast_to(sent, (f, d)).astype(honest.dtype, order="C"), state
