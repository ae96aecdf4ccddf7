"""The client classes that settings name: the honest clients' and the attackers'."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from fedro_flwr import clients
from fedro_flwr._util.signatures import named_parameters, takes_any_keyword
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks.backdoor import SUCCESS
from fedro_flwr.attacks.contract import Attack, Model, View
from fedro_flwr.attacks.registry import CLIENT_ATTACKS
from fedro_flwr.clients.options import check_options
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.settings import Part, Settings
from fedro_flwr.settings.experiment import HONEST


@dataclass(frozen=True)
class ClientClass:
    kind: type
    options: Mapping[str, Any]

    @staticmethod
    def of(group: str, part: Part, named: Any, options: Mapping[str, Any]) -> "ClientClass":
        """`named` is what the part names. In Python, that may have options bound to it."""
        kind = named.func if isinstance(named, partial) else named
        if not (isinstance(kind, type) and issubclass(kind, clients.HonestClient)):
            raise UsageError(f"{group}={part.name} must be a subclass of HonestClient")
        if not takes_any_keyword(kind):
            raise UsageError(
                f"{kind.__name__}.__init__ must take **options, and pass them on to HonestClient"
            )
        options = {**getattr(named, "keywords", {}), **options}
        if ours := options.keys() & named_parameters(clients.HonestClient).keys():
            raise UsageError(f"{group}.{min(ours)} cannot be set, since the run gives that itself")
        own = (base for base in kind.__mro__ if base is not clients.HonestClient)
        taken = {name for base in own for name in _own_arguments(base)}
        check_options(kind, {name: options[name] for name in options.keys() - taken}, taken)
        return ClientClass(kind, options)


@dataclass
class ClientAttack(Attack):
    """Attackers of a client class, who send what its `fit` returns."""

    client: ClientClass
    trains, may_stay_silent, metrics = True, False, (SUCCESS,)

    def craft(self, view: View, state: Tree) -> tuple[list[Model] | None, Tree]:
        return [*(view.own or ())], state


def client_of(s: Settings) -> ClientClass:
    if not s.client.custom and s.client.name != HONEST.name:
        raise unknown("client", s.client.name, [HONEST.name])
    named = s.client.resolve() if s.client.custom else clients.HonestClient
    return ClientClass.of("client", s.client, named, s.client.arguments())


def named_class(attack: Part) -> Any:
    """What the attack names, if that is a Flower client. Telling so imports no Flower."""
    named = Part(CLIENT_ATTACKS[attack.name]) if attack.name in CLIENT_ATTACKS else attack
    kind = getattr(found := named.resolve(), "func", found)
    return found if hasattr(kind, "to_client") else None


def _own_arguments(kind: type) -> list[str]:
    """What the class's own constructor takes, after the model and the data."""
    constructor = vars(kind).get("__init__")
    return [*named_parameters(constructor, skip=3)] if constructor else []
