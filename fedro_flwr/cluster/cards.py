"""Which GPUs are at fault. A card is blamed only for work that another card could do."""

import re
import socket
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import ray

STRIKES = 2  # One failure may be an accident.


@dataclass(frozen=True)
class Card:
    """The GPU, or the GPUs, that Ray has given to an actor."""

    node: str
    name: str

    @staticmethod
    def of(actor: object) -> "Card":
        """This runs in the actor's process."""
        numbers = ",".join(map(str, ray.get_gpu_ids()))
        name = f"GPU {numbers} of {socket.gethostname()}"
        return Card(ray.get_runtime_context().get_node_id(), name)


class Cards:
    def __init__(self, gpus_per_actor: float) -> None:
        self.bad: dict[Card, str] = {}  # The cause for each card that gets no more work.
        self._each, self._strikes = max(1, gpus_per_actor), Counter[Card]()

    def any_besides(self, cards: Iterable[Card] = ()) -> bool:
        """Whether the cluster has a card that is neither bad nor one of these."""
        out = Counter(card.node for card in {*self.bad, *cards})
        return any(
            node["Resources"].get("GPU", 0) // self._each > out[node["NodeID"]]
            for node in ray.nodes()
            if node["Alive"]
        )

    def strike(self, card: Card, cause: str) -> None:
        self._strikes[card] += 1
        if self._strikes[card] >= STRIKES:
            self.bad.setdefault(card, cause)

    def finished(self, card: Card, failures: dict[Card, str]) -> None:
        """A job has ended well on `card`, after these failures."""
        del self._strikes[card]
        if card not in failures:
            for other, cause in failures.items():
                self.strike(other, cause)


def may_be_to_blame(cause: str) -> bool:
    """Whether a failure could come from a full or broken card."""
    return bool(re.search("CUDA|cuDNN|CUDNN|CUBLAS|the GPU|its process died", cause))
