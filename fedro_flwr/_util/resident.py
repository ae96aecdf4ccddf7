"""A client's model that stays on the GPU where it was trained."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fedro_flwr._util.flat import numbered


class Resident(Sequence[np.ndarray]):
    """A model whose floats lie in one tensor. Reading an array fetches it from the GPU.

    `like` gives the arrays' shapes, and supplies the arrays that have no floats.
    """

    def __init__(self, floats: Any, like: Sequence[np.ndarray], spans: Mapping[int, slice]) -> None:
        self.floats, self.like, self.spans = floats, like, spans

    def __len__(self) -> int:
        return len(self.like)

    def __getitem__(self, k: Any) -> Any:
        if isinstance(k, slice):
            return [*self][k]
        like, span = self.like[k], self.spans.get(k % len(self))
        return like if span is None else self.floats[span].cpu().numpy().reshape(like.shape)

    def __iter__(self) -> Iterator[np.ndarray]:
        floats = self.floats.cpu().numpy()
        for k, like in enumerate(self.like):
            yield floats[self.spans[k]].reshape(like.shape) if k in self.spans else like

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([*self],)  # The process that receives the model may have no GPU.


class ResidentReply(Mapping[str, np.ndarray]):
    """A `Resident` as a mapping, under the names that a server gives to numbered arrays."""

    def __init__(self, model: Resident) -> None:
        self.floats, self._model = model.floats, model
        self.like = numbered(model.like)

    def span(self, name: str) -> slice:
        return self._model.spans[int(name)]

    def __len__(self) -> int:
        return len(self.like)

    def __iter__(self) -> Iterator[str]:
        return iter(self.like)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.like:
            raise KeyError(name)
        return self._model[int(name)]


def values_at(model: Mapping[str, np.ndarray], places: Mapping[str, Any]) -> list[Any]:
    """For each name, the floats at one or many flat places. A GPU is read once for all."""
    if not (isinstance(model, ResidentReply) and places):
        return [model[name].flat[at] for name, at in places.items()]
    wanted = [np.ravel(at) + model.span(name).start for name, at in places.items()]
    values = model.floats[np.concatenate(wanted)].cpu().numpy()
    return np.split(values, np.cumsum([*map(len, wanted)])[:-1])
