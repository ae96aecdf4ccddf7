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


class FLAME(Named):
    """The majority that is closest in angle, clipped and averaged, plus noise. It needs no f̂.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        seed: Whoever knows it can foresee the noise. Without one, each start draws a secret.

    Examples:
        >>> strategy = FLAME()
    """

    rule = "flame"


class FoolsGold(Named):
    """A mean that weighs down sites whose updates keep pointing alike. It needs no f̂.

    It remembers a sum of the model's size for each site, and limits no update's length.

    It takes all the arguments of `FedRo` but `rule`.

    Examples:
        >>> strategy = FoolsGold()
    """

    rule = "foolsgold"


class AlignIns(Named):
    """The clipped mean of the updates that are typical in direction and signs. It needs no f̂.

    It takes all the arguments of `FedRo` but `rule`.

    Examples:
        >>> strategy = AlignIns()
    """

    rule = "alignins"


class LASA(Named):
    """For each layer, the clipped mean of the updates that are typical there. It needs no f̂.

    It takes all the arguments of `FedRo` but `rule`.

    Examples:
        >>> strategy = LASA()
    """

    rule = "lasa"


class RLR(Named):
    """The mean, negated where too few updates agree in sign. It limits no update's length.

    It takes all the arguments of `FedRo` but `rule`.

    Args:
        fhat: A coordinate is negated unless the sum of its signs exceeds this in size.

    Examples:
        >>> strategy = RLR(fhat=3)
    """

    rule = "rlr"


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
