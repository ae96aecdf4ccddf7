"""A server's rows where a simulation's GPU holds them. Only the results come to the host."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fedro_flwr._util.flat import flatten, layers
from fedro_flwr._util.resident import ResidentReply
from fedro_flwr.aggregators.engine.cpu import ArraySource
from fedro_flwr.aggregators.engine.gpu import TensorSource
from fedro_flwr.aggregators.engine.source import ModelSketch, Projection, Source


class ResidentSource(TensorSource):
    """The arrays of the replies that `w` names. Replies that are on the host are uploaded."""

    def __init__(
        self,
        replies: Sequence[Mapping[str, np.ndarray]],
        w: Mapping[str, np.ndarray],
        hidden: Collection[str],
        aside: Collection[str],
        on_host: ArraySource,
    ) -> None:
        """`on_host` has the same w, and sketches it."""
        like = next(reply.floats for reply in replies if isinstance(reply, ResidentReply))
        origin = like.new_tensor(flatten([*w.values()]))
        spans = {name: layer.span for name, layer in zip(w, layers(w.values()), strict=True)}

        def row(reply: Mapping[str, np.ndarray]) -> torch.Tensor:
            if not isinstance(reply, ResidentReply):
                return like.new_tensor(flatten([(w if k in hidden else reply)[k] for k in w]))
            if len(reply.floats) == len(origin) and not w.keys() & hidden:
                return reply.floats
            return torch.cat(
                [origin[spans[k]] if k in hidden else reply.floats[reply.span(k)] for k in w]
            )

        super().__init__([*map(row, replies)], origin, [spans[k] for k in w if k in aside])
        self._on_host = on_host

    def including(self, model: Any) -> Source:
        return super().including(self._w.new_tensor(model))

    def sketch_of_w(self, projection: Projection) -> ModelSketch:
        return self._on_host.sketch_of_w(projection)

    def _joined(self, parts: list[torch.Tensor]) -> np.ndarray:
        return super()._joined(parts).cpu().numpy()
