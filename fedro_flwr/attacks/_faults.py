"""A site that is broken, and means no harm: it trains, and knows nothing of the others."""

from fedro_flwr.attacks.contract import Holdings
from fedro_flwr.attacks.function import FunctionAttack


class Fault(FunctionAttack):
    """`own` is what the site learns from its true data, unless a subclass spoils those."""

    @property
    def needs_classes(self) -> bool:
        return False

    def poison(self, data: Holdings) -> Holdings:
        return data
