"""Sites that train on their true labels, as a broken site that means no harm does."""

from fedro_flwr.attacks.contract import Holdings
from fedro_flwr.attacks.function import FunctionAttack


class Fault(FunctionAttack):
    """`own` is what the site learns from its true data, unless a subclass spoils the data."""

    is_fault = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.needs_classes = False

    def poison(self, data: Holdings) -> Holdings:
        return data
