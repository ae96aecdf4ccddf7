import numpy as np

from fedro_flwr._util.options import Number, Positive
from fedro_flwr.attacks._spread import across, centred, norms, unit


def chameleon(
    honest: np.ndarray,
    *,
    f: int,
    gradient: np.ndarray,
    validation_gradient: np.ndarray,
    reach: Positive = 1.0,
    disguise: Number = -1.0,
    flattery: Number = 0.25,
) -> np.ndarray:
    """The attack `blind_spot`, made to pass the tests of the rule `trust`.

    Each attacker adds `disguise` times the offset of a different honest client, so that they do
    not look alike. They also step down the validation loss by `flattery`, and so seem to help.
    """
    mean, offsets = centred(honest)
    uphill = unit(across(gradient, validation_gradient))
    direction = unit(uphill - flattery * unit(validation_gradient.astype(float)))
    push = reach * np.median(norms(offsets)) * direction
    return (mean + push + disguise * offsets[np.arange(f) % len(offsets)]).astype(honest.dtype)
