"""One strategy for each rule. Each takes `FedRo`'s arguments, apart from the rule."""

from dataclasses import dataclass, field

from fedro_flwr.aggregators.registry import RuleLike
from fedro_flwr.strategies.legacy.fedro import FedRo


@dataclass(eq=False, repr=False)
class Named(FedRo):
    rule: RuleLike = field(init=False)


class Mean(Named):
    """The mean of the well-formed replies. It is not robust.

    >>> strategy = Mean()
    """

    rule = "mean"


class CWTM(Named):
    """For each coordinate, the mean without the f̂ smallest and largest values.

    >>> strategy = CWTM(fhat=2)
    """

    rule = "cwtm"


class CWMed(Named):
    """For each coordinate, the median.

    >>> strategy = CWMed()
    """

    rule = "cwmed"


class GeometricMedian(Named):
    """The point with the least sum of distances to the replies.

    >>> strategy = GeometricMedian()
    """

    rule = "gm"


class Krum(Named):
    """The reply that is closest to its n − f̂ nearest.

    >>> strategy = Krum(fhat=2)
    """

    rule = "krum"


class KrumNNM(Named):
    """Krum, after each reply is replaced by the mean of its n − f̂ nearest.

    >>> strategy = KrumNNM(fhat=2)
    """

    rule = "krum_nnm"


class MultiKrum(Named):
    """The mean of the n − f̂ replies that Krum ranks best.

    >>> strategy = MultiKrum(fhat=2)
    """

    rule = "multi_krum"


class Bulyan(Named):
    """A trimmed mean of the replies that Krum picks. It needs 4f̂ + 3.

    >>> strategy = Bulyan(fhat=2)
    """

    rule = "bulyan"


class CenteredClipping(Named):
    """The mean of the updates, clipped around the last round's result.

    >>> strategy = CenteredClipping(fhat=2)
    """

    rule = "centered_clipping"


class CAF(Named):
    """A mean that weighs down outliers along the main axis of variance.

    >>> strategy = CAF(fhat=2)
    """

    rule = "caf"


class Trust(Named):
    """FedAvg until there is evidence against a site. It needs no f̂, and no data on the server.

    >>> strategy = Trust()
    """

    rule = "trust"
