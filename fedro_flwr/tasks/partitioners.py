"""A partitioner of Flower Datasets, by its import path."""

from importlib import import_module
from typing import Any

import numpy as np

from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.errors import UsageError, require
from fedro_flwr.settings import Settings


def split(columns: dict[str, np.ndarray], settings: Settings) -> list[np.ndarray]:
    """Run the partitioner on the column `label`, and on `client` if the data name their clients."""
    require("datasets", extra="partitioners")
    part, n = settings.partitioner, settings.n
    kind = part.builder("partition", {})
    known: dict[str, Any] = {"num_partitions": n, "partition_by": "label", "seed": settings.seed}
    offered = {name: value for name, value in known.items() if name in named_parameters(kind)}
    rows = {"row": np.arange(len(columns["label"]))}
    try:
        partitioner = kind(**offered | part.arguments())
        partitioner.dataset = import_module("datasets").Dataset.from_dict(columns | rows)
        made = range(partitioner.num_partitions)
        shards = [np.array(partitioner.load_partition(k)["row"][:], int) for k in made]
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        raise UsageError(
            f"{part.name}: {error} (its options are set as partition.NAME=)"
        ) from error
    if len(shards) != n:
        raise UsageError(f"{part.name} makes {len(shards)} clients; add n={len(shards)}")
    if not all(map(len, shards)):
        raise UsageError(f"{part.name} leaves a client without examples")
    return shards
