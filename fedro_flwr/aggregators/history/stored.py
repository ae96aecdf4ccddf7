"""A history as a tree, in today's form and in those of earlier formats."""

from collections.abc import Sequence

import numpy as np

from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.history.table import History, Sites

_LOST_VOTE = 2.5  # In formats 2 and 3, a site with a greater penalty was all but left out.
# The columns of the alerts' own table in format 3, and their names today.
_COUNTS = {k: k for k in ("seen", "replies", "silences", "streaks", "odd")} | {"lengths": "usual"}


def to_tree(history: History) -> Tree:
    return history._asdict() | {"sites": history.sites._asdict()}


def from_tree(tree: Tree) -> History:
    if tree is None or is_of_penalties(tree):
        return upgraded(tree)
    return History(**tree | {"sites": Sites(**tree["sites"])})


def is_of_penalties(tree: Tree) -> bool:
    """Whether the tree is a state that `trust` left in format 2 or 3."""
    return isinstance(tree, dict) and ("debts" in tree or {"clients", "anchor"} <= tree.keys())


def upgraded(memory: Tree, ledger: Tree = None, counts: Tree = None) -> History:
    """One history from the three that earlier formats had: the penalties in the rule's `memory`,
    the sums of the updates in the `ledger`, and the alerts' `counts`.

    A site that had lost its vote begins with a blame, which wears off unless it is earned anew.
    """
    judged: Sequence[str] = []
    penalties = np.zeros((0, 2))
    if memory:
        table = memory.get("clients", memory)
        judged, penalties = table["ids"], table.get("penalties", table.get("debts"))
    summed, counted = ledger["sites"] if ledger else [], counts["names"] if counts else []
    places = {site: k for k, site in enumerate(dict.fromkeys([*summed, *judged, *counted]))}
    history = History.new()._replace(sites=Sites.new([*places]))
    history.sites.blame[[places[site] for site in judged]] = 2.0 * (
        penalties.max(axis=1) > _LOST_VOTE
    )
    if ledger:
        history.sites.sums[: len(summed)] = ledger["pulls"]
        history.movement[:] = ledger["movement"]
    for name, column in _COUNTS.items() if counts else ():
        getattr(history.sites, column)[[places[site] for site in counted]] = counts[name]
    return history


def check(tree: Tree) -> None:
    """Raise ValueError unless the tree is a history that a round could have left."""
    try:
        found = from_tree(tree)
        model = History.new()._replace(sites=Sites.new(found.sites.ids), key=found.key and 0)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        raise ValueError(f"it must be a dict of {', '.join(History._fields)}") from None
    given = found._asdict() | found.sites._asdict()
    for name, like in (model._asdict() | model.sites._asdict()).items():
        if not isinstance(x := given[name], type(like)):
            raise ValueError(f"its {name} must be of type {type(like).__name__}")
        if isinstance(like, np.ndarray) and (x.dtype.kind != "f" or x.shape != like.shape):
            raise ValueError(f"its {name} must be floats of shape {like.shape}")
    if not all(isinstance(site, str) for site in (*found.sites.ids, *found.suspects)):
        raise ValueError("its ids must be a list of texts")
    judgements = "rounds", "evidence", "says", "heard", "credit", "blame"
    if not all(np.isfinite(given[name]).all() for name in judgements):
        raise ValueError(f"its {', '.join(judgements)} must be finite")
