import numpy as np

from fedro_flwr.attacks._spread import centred, norms
from fedro_flwr.attacks.contract import Holdings
from fedro_flwr.attacks.function import FunctionAttack


def insider(honest: np.ndarray, *, own: np.ndarray) -> np.ndarray:
    """The attacker that knows `fhat=auto` and its validation set.

    `own` was trained on flipped labels mixed with that set, so the validation loss speaks for it.
    Each row is pulled to within the honest rows' median distance of their mean, so distance does
    not speak against it.
    """
    mean, offsets = centred(honest)
    radius, away = np.median(norms(offsets)), norms(own - mean)
    pull = np.divide(radius, away, out=np.ones(len(own)), where=away > radius)
    return (mean + pull[:, None] * (own - mean)).astype(honest.dtype)


class Insider(FunctionAttack):
    @property
    def needs_validation(self) -> bool:
        return True

    def poison(self, data: Holdings) -> Holdings:
        """Half of each attacker's data is the server's own set, with its true labels."""
        labels = super().poison(data).y
        disguise = np.setdiff1d(data.validation, np.concatenate(data.shards))
        labels[disguise] = data.y[disguise]
        shards = [np.append(own, np.resize(data.validation, len(own))) for own in data.shards]
        return data._replace(y=labels, shards=shards)
