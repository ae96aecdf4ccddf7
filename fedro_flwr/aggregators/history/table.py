"""What is remembered of each site: nine kilobytes, whatever the model's size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedro_flwr.aggregators.engine.source import ModelSketch, Projection
from fedro_flwr.aggregators.history.absent import merged, recalled

WIDTH = 1024  # Of a projection. With 256, its noise hides sites that climb the loss.
HORIZON = 30  # The rounds over which the models and each site's updates are averaged.
KINDS = "conflict", "reversal", "agreement", "climbing", "stubbornness", "weights", "peaks"
_FOLDS = 4  # The sums only serve the records, so they get a narrower projection.


class Sites(NamedTuple):
    """A row for each site, the most recently seen first."""

    ids: list[str]
    rounds: np.ndarray  # How many updates the next three are made of.
    longest: np.ndarray  # The greatest length among them, which fades.
    updates: np.ndarray  # Their running average, projected.
    models: np.ndarray  # The same for the models that they answered.
    lengths: np.ndarray  # Of its latest update.
    sums: np.ndarray  # Of all its updates, projected.
    evidence: np.ndarray  # A running average for each of KINDS.
    # The rest is what `trust` has made of the site. Under another rule, it stays as it began.
    says: np.ndarray  # Its vote, after the discount for look-alikes.
    heard: np.ndarray  # The part of its update's length that it was allowed.
    credit: np.ndarray  # The pull that it has earned.
    blame: np.ndarray  # For rounds that were undone.

    @staticmethod
    def new(ids: Sequence[str]) -> "Sites":
        n = len(ids)
        rounds, longest, lengths, credit, blame = np.zeros((5, n))
        updates, models = np.zeros((2, n, WIDTH), np.float32)
        sums, evidence = np.zeros((n, WIDTH // _FOLDS), np.float32), np.zeros((n, len(KINDS)))
        sent = rounds, longest, updates, models, lengths, sums, evidence
        return Sites([*ids], *sent, np.ones(n), np.ones(n), credit, blame)


class History(NamedTuple):
    sites: Sites
    key: int | None  # Of the projection. None is one that anybody knows.
    size: int  # How many of the model's values were projected.
    model: np.ndarray  # The latest, projected.
    anchor: np.ndarray  # A running average of the models, from which their course is measured.
    movement: np.ndarray  # From the first model to the latest, projected as the sums are.
    suspects: list[str]  # Who did most to bend the latest round, in that order.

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
        """As a round begins from w. Projections of other arrays cannot be compared with its own."""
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
    """Their quarters, added. That is the projection with the same key and a quarter the width."""
    return projections.reshape(*projections.shape[:-1], _FOLDS, -1).sum(axis=-2)
