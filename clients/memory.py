"""What a client keeps between rounds, as a tree that comes back with the same types."""

from collections.abc import Mapping
from typing import Any

import torch

from fedro_flwr._util import trees
from fedro_flwr._util.trees import Tree
from fedro_flwr.errors import UsageError


def packed(value: Any, where: str) -> Tree:
    """A copy in which each tensor, dict and tuple is a dict that says what it was."""
    match value:
        case torch.Tensor():
            values = packed(trees.as_array(value), where)
            return {"tensor": values, "dtype": str(value.dtype), "on_host": value.is_cpu}
        case Mapping():
            pairs = [[packed(k, where), packed(v, f"{where}[{k!r}]")] for k, v in value.items()]
            return {"dict": pairs}
        case list() | tuple():
            items = [packed(item, f"{where}[{k}]") for k, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
    try:
        return trees.copy(value, where)
    except TypeError as error:
        raise UsageError(f"{error}; of a module or an optimiser, keep the state_dict()") from None


def unpacked(tree: Tree, device: torch.device) -> Any:
    """A copy of what was packed. A tensor that was not on the host goes to `device`."""
    match tree:
        case {"tensor": values, "dtype": name, "on_host": on_host}:
            dtype = vars(torch)[name.removeprefix("torch.")]
            return torch.tensor(values, dtype=dtype, device="cpu" if on_host else device)
        case {"dict": pairs}:
            return dict(unpacked(pairs, device))
        case {"tuple": items}:
            return tuple(unpacked(items, device))
        case list():
            return [unpacked(item, device) for item in tree]
    return trees.copy(tree)
