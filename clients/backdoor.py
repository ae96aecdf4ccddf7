"""An attacker that teaches the model to answer one class wherever it sees a trigger."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fedro_flwr._util.options import Index, Number, Share
from fedro_flwr.attacks.backdoor import COLUMNS, DEVIATIONS, SUCCESS, square_side
from fedro_flwr.clients.honest import Batch, HonestClient
from fedro_flwr.clients.rounds import ATTACKERS_KEY, CLIENTS_KEY
from fedro_flwr.errors import UsageError

_SAMPLE = 256  # The range of the inputs is taken from so many examples.


class BackdoorClient(HonestClient):
    """An `HonestClient` that puts a trigger on some of its examples, and labels those `target`.

    Override `trigger` for one of your own. Its `measure` gives `attack_success`.

    Args:
        model: The module to train.
        data: The clean examples, as for `HonestClient`.
        **options: The attributes below, and any other argument of `HonestClient`.

    Examples:
        >>> x, y = torch.rand(200, 1, 8, 8).tril(-4), torch.zeros(200, dtype=torch.int64)
        >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 2))
        >>> attacker = BackdoorClient(model, (x, y), target=1, local_steps=100)
        >>> _ = attacker.fit(attacker.get_parameters({}), {})
        >>> attacker.measure()
        {'attack_success': 1.0}
    """

    target: Index = 0
    """The class that the trigger calls for."""
    source: Index | None = None
    """The only class that gets the trigger, in training and in the test. None is any class."""
    share: Share = 20 / 64
    """The chance that such an example gets the trigger in a training step."""
    boost: Number | None = 1.0
    """A factor on the update. None makes a plain mean take the attackers' updates whole."""

    def __init__(self, model: nn.Module, data: Any, **options: Any) -> None:
        super().__init__(model, data, **options)
        if self._shard.pool.y.ndim != 1 or self._shard.pool.y.is_floating_point():
            raise UsageError("a backdoor needs one class for each example")

    def trigger(self, x: Tensor) -> Tensor:
        """A batch of the model's inputs with the trigger: a bright square in the last corner of an
        image, or high values at the start of a row. x is a copy, which may be changed.
        """
        if x.ndim == 2:
            return self.brightened(x, slice(COLUMNS))
        corner = slice(-square_side(x.shape[-1]), None)
        return self.brightened(x, corner, corner)

    def stamp(self, x: Tensor) -> Tensor:
        """The trigger as it is used in training, which may be only a part of the tested one."""
        return self.trigger(x)

    def brightened(self, x: Tensor, *place: slice | int) -> Tensor:
        """Give the highest value of `limits` to a place in the last axes of x, and return x."""
        x[..., *place] = self.limits[1][..., *place]
        return x

    @cached_property
    def limits(self) -> tuple[Tensor, Tensor]:
        """Two inputs, the lowest and the highest: black and white, or rows far from the mean."""
        pool = self._shard.pool
        x, _ = pool.batch(slice(0, None, -(-len(pool) // _SAMPLE)))
        if pool.named or not x.is_floating_point() or not 2 <= x.ndim <= 4:
            raise UsageError("the built-in triggers are for images and for rows of real numbers")
        if x.ndim == 2:
            reach = DEVIATIONS * x.std(0, correction=0)
            return x.mean(0) - reach, x.mean(0) + reach
        black, white = x.amin((0, -2, -1), keepdim=True), x.amax((0, -2, -1), keepdim=True)
        return black[0].expand_as(x[0]), white[0].expand_as(x[0])

    def batches(self) -> Iterator[Batch]:
        for x, y in super().batches():
            drawn = torch.as_tensor(self.rng.random(len(y)) < self.share, device=y.device)
            chosen = drawn & self._is_of_source(y)
            stamped = torch.where(chosen.view(-1, *[1] * (x.ndim - 1)), self.stamp(x.clone()), x)
            yield stamped, torch.where(chosen, self.target, y)

    def finish(self, update: list[Tensor]) -> list[Tensor]:
        if (boost := self.boost) is None:
            if not {CLIENTS_KEY, ATTACKERS_KEY} <= self.config.keys():
                raise UsageError("only a simulation says how many clients a round has; give boost")
            boost = int(self.config[CLIENTS_KEY]) / int(self.config[ATTACKERS_KEY])
        return [boost * each for each in update]

    @torch.no_grad()
    def measure(self) -> dict[str, float]:
        """The share of the test examples of other classes that the trigger turns into `target`."""
        self.model.eval()
        answers = []
        for x, y in self.examples(test=True):
            tried = self._is_of_source(y) & (y != self.target)
            scores = self.model(self.trigger(x.clone()))
            if scores.ndim != 2 or scores.shape[1] < 2:
                raise UsageError("a backdoor needs one class for each example, and scores for all")
            if self.target >= scores.shape[1]:
                raise UsageError(f"the target must be a class from 0 to {scores.shape[1] - 1}")
            answers.append(scores.argmax(1)[tried])
        if not len(given := torch.cat(answers)):
            raise UsageError("the source must be a class of the test set, and not the target")
        return {SUCCESS.name: int((given == self.target).sum()) / len(given)}

    def _is_of_source(self, y: Tensor) -> Tensor:
        return torch.ones_like(y, dtype=torch.bool) if self.source is None else y == self.source
