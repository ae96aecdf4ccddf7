import numpy as np

from fedro_flwr.attacks.function import FunctionAttack


def silent(honest: np.ndarray) -> None:
    """No reply."""


class Silent(FunctionAttack):
    @property
    def may_stay_silent(self) -> bool:
        return True
