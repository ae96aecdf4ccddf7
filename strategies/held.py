"""The model as Flower's loop holds it, which is as bytes in a container of the API's own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from fedro_flwr.errors import UsageError
from fedro_flwr.server.model import Arrays, Tensors, decode_model, encode_model

PutBack: TypeAlias = Callable[[Tensors], None]
"""Overwrites the model in Flower's container. An evaluation has no other way to change it."""


@dataclass
class HeldModel:
    tensors: Tensors = field(default_factory=dict)
    is_out: bool = False  # Whether the model is out for training, and replies are awaited.
    may_get_differences: bool = False  # Whether the user's code may add the result to the model.
    _refused: Tensors | None = None  # The model of the latest round, if that was undone.
    _put_back: PutBack | None = None

    def is_new(self, tensors: Tensors, put_back: PutBack | None) -> bool:
        """Whether Flower has shown us another model than the server's."""
        self._put_back = put_back
        if tensors == self.tensors:
            return False
        if put_back and tensors == self._refused:  # A loop of the user's has kept a copy.
            put_back(self.tensors)
            return False
        if self.is_out:
            raise UsageError(
                "the model has changed without the rule, so nothing protects it. An aggregate "
                "method must call super(), and a strategy of Flower's goes inside Robust"
            )
        return True

    def hold(self, tensors: Tensors) -> Arrays:
        """Take this model. The arrays that are returned are views, and so cost no memory."""
        arrays = decode_model(tensors)
        self.tensors, self._refused = tensors, None
        return arrays

    def forget(self) -> None:
        self.tensors, self._refused = {}, None

    def go_back(self, earlier: Arrays) -> Arrays:
        """Refuse the present model for an earlier one, in Flower's container too."""
        refused, arrays = self.tensors, self.hold(encode_model(earlier))
        self._refused = refused
        if self._put_back:
            self._put_back(self.tensors)
        return arrays
