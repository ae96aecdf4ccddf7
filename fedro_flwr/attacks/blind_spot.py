import numpy as np

from fedro_flwr._util.options import Positive
from fedro_flwr.attacks._spread import across
from fedro_flwr.attacks.ascent import ascent


def blind_spot(
    honest: np.ndarray,
    *,
    gradient: np.ndarray,
    validation_gradient: np.ndarray,
    reach: Positive = 1.0,
) -> np.ndarray:
    """The attack `ascent`, in a direction along which the server's validation loss is level."""
    return ascent(honest, gradient=across(gradient, validation_gradient), reach=reach)
