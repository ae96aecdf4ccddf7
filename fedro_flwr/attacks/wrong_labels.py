import numpy as np

from fedro_flwr.attacks._faults import Fault
from fedro_flwr.attacks.contract import Holdings


def wrong_labels(honest: np.ndarray, *, own: np.ndarray) -> np.ndarray:
    """What a site learns if each label is off by one, or each quantity mirrored in the mean."""
    return own


class WrongLabels(Fault):
    def poison(self, data: Holdings) -> Holdings:
        if not data.classes:
            return data._replace(y=2 * data.y.mean(axis=0) - data.y)
        return data._replace(y=np.where(data.y < 0, data.y, (data.y + 1) % data.classes))
