"""The backdoors that papers compare against. `attacks.registry` gives them their names."""

from itertools import cycle, islice

import torch
from flwr.common import Config, NDArrays
from torch import Tensor

from fedro_flwr._util.options import Index, Number, Positive, Share
from fedro_flwr.attacks.backdoor import COLUMNS
from fedro_flwr.clients.backdoor import BackdoorClient
from fedro_flwr.clients.honest import HonestClient
from fedro_flwr.clients.rounds import F_KEY

_BARS = 4


class DBA(BackdoorClient):
    """The distributed backdoor (Xie et al., 2020). Each attacker teaches one of four bars, and the
    test shows all four. Fewer than four attackers share the bars among them.
    """

    def trigger(self, x: Tensor) -> Tensor:
        return self._with_bars(x, range(_BARS))

    def stamp(self, x: Tensor) -> Tensor:
        teams = min(_BARS, int(self.config.get(F_KEY, _BARS)))
        return self._with_bars(x, range(self.client_id % teams, _BARS, teams))

    def _with_bars(self, x: Tensor, bars: range) -> Tensor:
        """Bars of 4 pixels begin in rows 0 and 3, and columns 0 and 6. In a row, one is a value."""
        width = x.shape[-1]
        length = max(1, min(4, (width - 1) // 2))
        for bar in bars:
            top, left = min(3, x.shape[-2] - 1) * (bar // 2), min(6, width - length) * (bar % 2)
            place = (bar % width,) if x.ndim == 2 else (top, slice(left, left + length))
            self.brightened(x, *place)
        return x


class Neurotoxin(BackdoorClient):
    """A backdoor that leaves alone the `avoided` share of the weights that clean training moves
    most, so that it lasts longer (Zhang et al., 2022).
    """

    avoided: Share = 0.01

    def begin(self, parameters: NDArrays, config: Config) -> None:
        super().begin(parameters, config)
        self.model.eval().zero_grad()
        for x, y in self.examples():
            super().backward(len(y) * self.loss(x, y))
        sizes = torch.cat([_gradient(p).abs().flatten() for p in self.trainable])
        busy = sizes.topk(round(self.avoided * len(sizes)), sorted=False).indices
        kept = torch.ones_like(sizes).index_fill_(0, busy, 0)
        self._kept = kept.split([p.numel() for p in self.trainable])

    def backward(self, loss: Tensor) -> None:
        super().backward(loss)
        for p, kept in zip(self.trainable, self._kept, strict=True):
            p.grad = _gradient(p) * kept.view(p.shape)


class ConstrainAndScale(BackdoorClient):
    """A backdoor whose loss is `blend` times the task's, and for the rest the distance to the
    server's model. Its update is scaled to replace that model (Bagdasaryan et al., 2020).
    """

    blend: Share = 0.5
    boost: Number | None = None

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        pairs = zip(self.trainable, self.received, strict=True)
        distance = torch.cat([(p - start).flatten() for p, start in pairs]).norm()
        return self.blend * super().loss(x, y) + (1 - self.blend) * distance


class OptimisedTrigger(BackdoorClient):
    """A backdoor whose patch the attackers fit to the server's model, in `trigger_steps` signed
    steps before each training. It is A3FL (Zhang et al., 2023) without the adversarial model.
    """

    share: Share = 0.25
    trigger_steps: Index = 20
    trigger_lr: Positive = 0.01

    def trigger(self, x: Tensor) -> Tensor:
        """The patch has 5 × 5 pixels from (2, 2), or fewer in a small image."""
        side = min(5, x.shape[-1] // 4 + 1)
        place = [slice(COLUMNS)] if x.ndim == 2 else [slice(2, 2 + side)] * 2
        x[..., *place] = torch.lerp(*self.limits, self._pattern())[..., *place]
        return x

    def begin(self, parameters: NDArrays, config: Config) -> None:
        super().begin(parameters, config)
        self.model.eval()
        for x, y in islice(cycle(HonestClient.batches(self)), self.trigger_steps):
            pattern = self._pattern().requires_grad_()
            loss = self.loss(self.trigger(x.clone()), torch.full_like(y, self.target))
            (slope,) = torch.autograd.grad(loss, pattern)
            self.shared["pattern"] = (pattern.detach() - self.trigger_lr * slope.sign()).clamp(0, 1)

    def _pattern(self) -> Tensor:
        """An input's place between its `limits`. It begins halfway."""
        return self.shared.setdefault("pattern", torch.full_like(self.limits[0], 0.5))


def _gradient(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad.to_dense()
