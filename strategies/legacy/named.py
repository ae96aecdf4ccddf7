"""One strategy for each rule. Each takes `FedRo`'s arguments, apart from the rule."""

from dataclasses import dataclass, field

from fedro_flwr.aggregators.registry import RuleLike
from fedro_flwr.strategies.legacy.fedro import FedRo


@dataclass(eq=False, repr=False)
class Named(FedRo):
    rule: RuleLike = field(init=False)


class Mean(Named):
    """The mean of the well-formed replies. It is not robust.

    It takes all the arguments of `FedRo` but `rule`.

    Examples:
        >>> strategy = Mean()
    """

    rule = "mean"


class CWTM(Named):
    """For each coordinate, the mean without the f̂ smallest and largest values.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        fhat: How many Byzantine clients to withstand, among those sampled in a round.

    Examples:
        >>> strategy = CWTM(fhat=2)
    """

    rule = "cwtm"


class CWMed(Named):
    """For each coordinate, the median.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        fhat: Optional. With it, a round needs 2f̂ + 1 usable replies.

    Examples:
        >>> strategy = CWMed()
    """

    rule = "cwmed"


class GeometricMedian(Named):
    """The point with the least sum of distances to the replies.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        fhat: Optional. With it, a round needs 2f̂ + 1 usable replies.

    Examples:
        >>> strategy = GeometricMedian()
    """

    rule = "gm"


class Krum(Named):
    """The reply that is closest to its n − f̂ nearest.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        fhat: How many Byzantine clients to withstand, among those sampled in a round.

    Examples:
        >>> strategy = Krum(fhat=2)
    """

    rule = "krum"


class KrumNNM(Named):
    """Krum, after each reply is replaced by the mean of its n − f̂ nearest.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        fhat: How many Byzantine clients to withstand, among those sampled in a round.

    Examples:
        >>> strategy = KrumNNM(fhat=2)
    """

    rule = "krum_nnm"


class MultiKrum(Named):
    """The mean of the n − f̂ replies that Krum ranks best.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        fhat: How many Byzantine clients to withstand, among those sampled in a round.

    Examples:
        >>> strategy = MultiKrum(fhat=2)
    """

    rule = "multi_krum"


class Bulyan(Named):
    """A trimmed mean of the replies that Krum picks. It needs 4f̂ + 3.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        fhat: How many Byzantine clients to withstand, among those sampled in a round.

    Examples:
        >>> strategy = Bulyan(fhat=2)
    """

    rule = "bulyan"


class CenteredClipping(Named):
    """The mean of the updates, clipped around the last round's result.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        fhat: How many Byzantine clients to withstand, among those sampled in a round.

    Examples:
        >>> strategy = CenteredClipping(fhat=2)
    """

    rule = "centered_clipping"


class CAF(Named):
    """A mean that weighs down outliers along the main axis of variance.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        fhat: How many Byzantine clients to withstand, among those sampled in a round.

    Examples:
        >>> strategy = CAF(fhat=2)
    """

    rule = "caf"


class Trust(Named):
    """FedAvg, with a limit on each site's pull. It needs no f̂, and no data on the server.

    A round that makes most sites worse, by the loss that they report, is undone.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        validation_loss: From a list of NumPy arrays to that model's loss on about a hundred
            examples of the server's. It is optional, and checks each round in place of the sites.

    Examples:
        >>> strategy = Trust()
    """

    rule = "trust"
