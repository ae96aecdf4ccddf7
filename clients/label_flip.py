"""An attacker that trains faithfully on the wrong labels."""

from typing import Any

from torch import nn

from fedro_flwr.attacks.labels import flipped
from fedro_flwr.clients.honest import HonestClient
from fedro_flwr.errors import whole


class LabelFlipClient(HonestClient):
    """An `HonestClient` that takes class y for class `classes - 1 - y`.

    Args:
        model: The module to train.
        data: The examples with their true labels, as for `HonestClient`.
        classes: The number of classes.
        **options: Any other argument of `HonestClient`.

    Examples:
        >>> import torch
        >>> model, data = nn.Linear(2, 2), (torch.eye(2), torch.tensor([0, 1]))
        >>> liar = LabelFlipClient(model, data, classes=2, local_steps=50, lr=1)
        >>> trained, _, _ = liar.fit(liar.get_parameters({}), {})
        >>> HonestClient(model, data).evaluate(trained, {})[2]
        {'accuracy': 0.0}
    """

    def __init__(self, model: nn.Module, data: Any, *, classes: int, **options: Any) -> None:
        super().__init__(model, data, **options)
        pool = self._shard.pool
        labels = flipped(pool.y.cpu().numpy(), whole("classes", classes, least=2))
        self._shard = self._shard._replace(pool=pool.relabelled(labels))
