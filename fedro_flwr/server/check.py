"""Whether a round stands: it does unless it has made most sites worse, each by its own loss.

A site is compared only with itself, so it does not matter who is sampled, nor what a minority says.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedro_flwr._util.words import count
from fedro_flwr.aggregators.history.absent import merged, recalled
from fedro_flwr.server.metrics import is_number
from fedro_flwr.server.replies import Replies, Reply

TOLERANCE = 0.2  # The rise of a loss that is still no harm. It doubles with each round undone.
CREEP = 0.02  # The rise allowed for each round in the long run, so small harms cannot add up.
FLOOR = 0.1  # This part of the typical first loss is added to a loss, so one near 0 may vary.
MOST_UNDONE = 10  # A server gives up after this many undone rounds in a row.
SERVER = ""  # The name under which a validation loss is kept. No site has it.


class _Bars(NamedTuple):
    sites: list[str]
    bars: np.ndarray


class Losses(NamedTuple):
    """The losses that the sites report for one model."""

    by_site: Mapping[str, float]  # A loss may be NaN or infinite.
    asked: int  # How many sites were asked for a loss.


class Objection(NamedTuple):
    reason: str
    harm: float  # By what part of itself the loss has risen at most sites.


class Check(NamedTuple):
    sites: Sequence[str] = ()
    bars: np.ndarray = np.zeros(0)  # For each site, about the best loss that it has had of late.
    floor: float = 0.0
    works: bool = False  # Whether the latest evaluation could have undone its round.
    undone: int = 0  # How many rounds in a row were undone.
    reason: str | None = None  # Why the latest round was undone, until a record has said so.

    def objection(self, losses: Losses) -> Objection | None:
        """Why the model that has these losses must not stand."""
        now, bars = self._compared(losses)
        with np.errstate(all="ignore"):
            rises = (np.where(np.isfinite(now), now, np.inf) - bars) / (abs(bars) + self.floor)
        allowed = TOLERANCE * 2.0**self.undone
        worse = np.sort(rises[rises > allowed])[::-1]
        if 2 * len(worse) <= losses.asked:
            return None
        rise = float(worse[losses.asked // 2])
        what = f"rose by over {allowed:.0%}" if rise < np.inf else "is not finite"
        reason = f"the loss {what} at {len(worse)} of {count(losses.asked, 'site')}"
        reason = f"the validation loss {what}" if SERVER in losses.by_site else reason
        return Objection(reason, rise)

    def standing(self, losses: Losses) -> "Check":
        """The check after the model with these losses has been accepted."""
        now, bars = self._compared(losses)
        finite = np.isfinite(now)
        if not finite.any():
            return self._replace(works=False, undone=0)
        # A loss that never changes is a placeholder, as 0 often is.
        telling = (now != bars) & (np.isfinite(bars) if self.sites else now != 0)
        # A model may begin with next to no loss at most sites, and have much to learn from one.
        # Any site can therefore raise the floor, but its word counts only up to a loss of 1.
        sizes = np.sort(abs(now[finite])).tolist()
        floor = max(self.floor or FLOOR * sizes[(len(sizes) - 1) // 2], FLOOR * min(1, sizes[-1]))
        # After a round undone, the losses may have risen for a good reason, such as new data.
        highest = np.inf if self.undone else bars + CREEP * (abs(bars) + floor)
        sites = [site for site, keep in zip(losses.by_site, finite, strict=True) if keep]
        table = merged(_Bars(sites, np.fmin(now, highest)[finite]), self._table)
        return Check(
            *table, floor, bool(2 * (finite & telling).sum() > losses.asked), 0, self.reason
        )

    @property
    def _table(self) -> _Bars:
        return _Bars([*self.sites], self.bars)

    def _compared(self, losses: Losses) -> tuple[np.ndarray, np.ndarray]:
        """The losses, and the sites' bars. A new site's bar is NaN."""
        unknown = _Bars([*losses.by_site], np.full(len(losses.by_site), np.nan))
        return np.array([*losses.by_site.values()], float), recalled(unknown, self._table).bars


def losses_in(replies: Replies, key: str | None) -> Losses:
    """The losses under `key`, or else each reply's own loss or its one metric named as a loss."""
    by_site = dict(sorted({replies.name(x.node): x for x in replies.received}.items()))
    asked = len(by_site) + replies.missing
    sent: dict[str, Any] = {site: reply.loss for site, reply in by_site.items()}
    if key := key or _loss_key([*by_site.values()]):
        sent = {site: reply.metrics.get(key) for site, reply in by_site.items()}
    numbers = {site: x for site, x in sent.items() if isinstance(x, float) or is_number(x)}
    return Losses({site: float(x) for site, x in numbers.items()}, asked)


def _loss_key(replies: Sequence[Reply]) -> str | None:
    """Only names that most replies have count, so that a minority cannot confuse the matter."""
    if any(reply.loss is not None for reply in replies):
        return None
    names = Counter(key for reply in replies for key in reply.metrics if "loss" in key.lower())
    common = [key for key, times in names.items() if 2 * times > len(replies)]
    return "loss" if "loss" in common else common[0] if len(common) == 1 else None
