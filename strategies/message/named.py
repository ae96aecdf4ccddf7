"""One strategy per rule. Each takes `fhat` and `FedRo`'s keyword arguments."""

from typing import Any, ClassVar

from fedro_flwr.strategies.defence import Fhat
from fedro_flwr.strategies.message.fedro import FedRo


class _Named(FedRo):
    _rule: ClassVar[str]

    def __init__(self, fhat: Fhat = None, **kwargs: Any) -> None:
        super().__init__(self._rule, fhat, **kwargs)


class Mean(_Named):
    """The unweighted mean of the well-formed replies. A baseline: it is not robust."""

    _rule = "mean"


class CWTM(_Named):
    """Per coordinate, drop the f̂ smallest and f̂ largest values and average the rest."""

    _rule = "cwtm"


class CWMed(_Named):
    """Per coordinate, the median. `fhat` is optional."""

    _rule = "cwmed"


class GeometricMedian(_Named):
    """The point with the least sum of distances to the replies. `fhat` is optional."""

    _rule = "gm"


class Krum(_Named):
    """The reply with the least sum of squared distances to its n - f̂ nearest."""

    _rule = "krum"


class KrumNNM(_Named):
    """Krum, after each reply is replaced by the mean of its n - f̂ nearest."""

    _rule = "krum_nnm"


class MultiKrum(_Named):
    """The mean of the n - f̂ replies with the best Krum scores."""

    _rule = "multi_krum"


class Bulyan(_Named):
    """Repeated Krum, then a trimmed mean around the median. Needs 4f̂ + 3 clients."""

    _rule = "bulyan"


class CenteredClipping(_Named):
    """The mean of the updates, each clipped to a ball around the last round's."""

    _rule = "centered_clipping"


class CAF(_Named):
    """A mean that weighs down replies far along the main axis of their covariance."""

    _rule = "caf"
