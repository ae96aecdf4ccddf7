"""Attackers that see the round's honest replies and agree on their own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from fedro_flwr._util.draws import generator
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks.contract import View
from fedro_flwr.attacks.registry import make_attack


class Coalition:
    """A group of attackers, and what each of them is to send in this round.

    Whoever drives the round calls `observe` after the honest clients' turn, and before the
    attackers'.

    Args:
        attack: An attack's name, or a function of your own. It cannot be one that needs a gradient.
        seed: Fixes the attack's random draws.
        **options: The attack's options.

    Examples:
        >>> coalition, w = Coalition("sign_flip"), [np.zeros(1)]
        >>> coalition.observe(1, w, honest=[[np.array([1.0])], [np.array([3.0])]], members=[2])
        >>> ColludingClient(coalition, client_id=2).fit(w, {})[0]
        [array([-2.])]
    """

    def __init__(self, attack: str | Callable[..., Any], *, seed: int = 0, **options: Any) -> None:
        self._attack, self._seed = make_attack(attack, **options), seed
        self._replies: dict[int, NDArrays] = {}
        self._state: Tree = None

    def observe(
        self,
        server_round: int,
        parameters: NDArrays,
        honest: Sequence[NDArrays],
        members: Sequence[int],
        *,
        rule: Callable[[np.ndarray], np.ndarray] | None = None,
        own: Sequence[NDArrays] | None = None,
    ) -> None:
        """Plan the replies of the `members` that take part, from the `honest` clients' models.

        The tuned attacks need the server's `rule`, from (n, d) updates to one. Those that train
        need the members' `own` models.
        """
        rng = generator(self._seed, "attack", server_round)
        view = View(server_round, parameters, honest, members, rng, own=own, rule=rule)
        models, self._state = self._attack.craft(view, self._state)
        self._replies = dict(zip(members, map(list, models or ()), strict=False))

    def _reply(self, member: int) -> NDArrays:
        if member not in self._replies:
            raise TimeoutError(f"client {member} stays silent")
        return self._replies[member]


class ColludingClient(NumPyClient):
    """Sends what its coalition has planned for it. If that is nothing, `fit` raises TimeoutError.

    Args:
        coalition: The group that it belongs to.
        client_id: Its number among the `members` that `Coalition.observe` is given.

    Examples:
        >>> ColludingClient(Coalition("silent"), client_id=2).fit([], {})
        Traceback (most recent call last):
        TimeoutError: client 2 stays silent
    """

    def __init__(self, coalition: Coalition, client_id: int) -> None:
        self._coalition, self._id = coalition, client_id

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        return self._coalition._reply(self._id), 1, {}
