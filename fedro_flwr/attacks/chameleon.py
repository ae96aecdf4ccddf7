import numpy as np

from fedro_flwr.attacks._options import Number, Positive
from fedro_flwr.attacks._spread import across, centred, norms, unit


def chameleon(
    honest: np.ndarray,
    *,
    f: int,
    w: np.ndarray,
    gradient: np.ndarray,
    validation_gradient: np.ndarray,
    state: np.ndarray | None,
    reach: Positive = 1.0,
    disguise: Number = 1.0,
    flattery: Number = 0.3,
    yielding: Number = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """`blind_spot`, made to pass each test of the rule `trust`. The state is the last w.

    Each attacker adds `disguise` times the offset of a different honest client, so that they do
    not look alike. They step down the validation loss by `flattery`, so that they seem to help.
    And they give way to the model's last move by `yielding`, as one who descends a loss would.
    """
    mean, offsets = centred(honest)
    uphill = unit(across(gradient, validation_gradient))
    direction = unit(uphill - flattery * unit(validation_gradient.astype(float)))
    push = reach * np.median(norms(offsets)) * direction
    push -= 0 if state is None else yielding * (w - state)
    sent = mean + push + disguise * offsets[np.arange(f) % len(offsets)]
    return sent.astype(honest.dtype), w
