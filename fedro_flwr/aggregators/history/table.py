"""What is remembered of each site: nine kilobytes, whatever the model's size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedro_flwr.aggregators.engine.source import ModelSketch, Projection
from fedro_flwr.aggregators.history.absent import merged, recalled

WIDTH = 1024  # The numbers in a projection. With 256, its noise hides sites that climb the loss.
WINDOW = 3  # How many of a site's rounds decide whether an alert starts or ends.
HORIZON = 30  # The rounds over which the models and each site's updates are averaged.
KINDS = "conflict", "reversal", "agreement", "climbing", "stubbornness", "weights", "peaks"
_FOLDS = 4  # The sums only serve the records, so they get a narrower projection.


class Sites(NamedTuple):
    """A row for each site, the most recently seen first."""

    ids: list[str]

    # What the site has sent.
    rounds: np.ndarray  # The number of updates behind `longest`, `updates` and `models`.
    longest: np.ndarray  # The greatest length of its updates, which fades.
    updates: np.ndarray  # The running average of its updates, projected.
    models: np.ndarray  # The running average of the models that it trained from, projected.
    lengths: np.ndarray  # The length of its latest update.
    sums: np.ndarray  # The sum of all its updates, projected.
    evidence: np.ndarray  # A running average for each of KINDS.

    # What `trust` has made of the site. Under another rule, these stay as they began.
    says: np.ndarray  # Its vote, after the discount for look-alikes.
    heard: np.ndarray  # The part of its update's length that it was allowed.
    credit: np.ndarray  # The pull that it has earned.
    blame: np.ndarray  # Its blame for rounds that were undone.

    # What the alerts count.
    seen: np.ndarray  # The last round in which it was asked.
    replies: np.ndarray  # The rounds in which it replied.
    silences: np.ndarray  # The rounds in which it did not reply, up to its latest reply.
    streaks: np.ndarray  # The rounds in which it has not replied since its latest reply.
    usual: np.ndarray  # Its usual update length, divided by the sites' median. 0 until it has any.
    slighted: np.ndarray  # Its latest rounds in a row with under half of FedAvg's share.
    odd: np.ndarray  # For each of its last WINDOW rounds, the latest first, 1 if that was odd.

    @staticmethod
    def new(ids: Sequence[str]) -> "Sites":
        n = len(ids)
        sites = Sites([*ids], *np.zeros((len(Sites._fields) - 1, n)))
        return sites._replace(
            updates=np.zeros((n, WIDTH), np.float32),
            models=np.zeros((n, WIDTH), np.float32),
            sums=np.zeros((n, WIDTH // _FOLDS), np.float32),
            evidence=np.zeros((n, len(KINDS))),
            says=np.ones(n),
            heard=np.ones(n),
            odd=np.zeros((n, WINDOW)),
        )


class History(NamedTuple):
    sites: Sites
    key: int | None  # The projection's key. With None, anybody can know the projection.
    size: int  # How many of the model's values were projected.
    model: np.ndarray  # The latest model, projected.
    anchor: np.ndarray  # A running average of the models, from which their course is measured.
    movement: np.ndarray  # The way from the first model to the latest, projected as `sums` is.
    suspects: list[str]  # The sites that did most to bend the latest round, the worst first.

    @staticmethod
    def new() -> "History":
        model, anchor = np.zeros((2, WIDTH))
        return History(Sites.new([]), None, 0, model, anchor, folded(model), [])

    @property
    def projection(self) -> Projection:
        return Projection(WIDTH, self.key)

    def of(self, ids: Sequence[str]) -> Sites:
        """A copy of these sites' rows."""
        return recalled(Sites.new(ids), self.sites)

    def at(self, w: ModelSketch) -> "History":
        """The history for a round from w. If other arrays are projected, the averages restart."""
        if w.projected != self.size:
            sites = self.sites._replace(rounds=np.zeros(len(self.sites.ids)))
            return self._replace(
                sites=sites, size=w.projected, model=w.projection, anchor=w.projection
            )
        return self._replace(
            model=w.projection,
            anchor=self.anchor + (self.model - self.anchor) / HORIZON,
            movement=self.movement + folded(w.projection - self.model),
        )

    def having(self, present: Sites) -> "History":
        return self._replace(sites=merged(present, self.sites))


def folded(projections: np.ndarray) -> np.ndarray:
    """The projections with the same key and a quarter of the width."""
    return projections.reshape(*projections.shape[:-1], _FOLDS, -1).sum(axis=-2)
