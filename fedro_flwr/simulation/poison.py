"""An attack's access to the task's data. Attacks see arrays, and tasks hold tensors."""

from dataclasses import replace

import numpy as np
import torch

from fedro_flwr._util.trees import as_array
from fedro_flwr.attacks.contract import Attack, Holdings, Trial
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import to_tensor
from fedro_flwr.tasks.task import Task
from fedro_flwr.training.examples import Examples, Shard
from fedro_flwr.training.prediction import predict


def poisoned_shards(task: Task, attack: Attack, attackers: range) -> dict[int, Shard]:
    """What each attacker trains on. The honest clients' pool stays as it is."""
    pool, shards = task.shards[0].pool.spelt_out(), [task.shards[k].indices for k in attackers]
    clean = Holdings(_read_only(pool.x), _read_only(pool.y), shards, len(task.classes))
    dirty = attack.poison(clean)
    pool = (pool if dirty.x is clean.x else _with_inputs(pool, dirty.x)).relabelled(dirty.y.copy())
    if dirty.rescaling:
        pool = pool.rescaled(*dirty.rescaling)
    return {k: Shard(pool, rows) for k, rows in zip(attackers, dirty.shards, strict=True)}


def trial_of(task: Task) -> Trial | None:
    if task.test is None:
        return None
    if (test := task.test.spelt_out()).named:
        raise UsageError("this attack changes a single input, and these data have several")

    def outputs(x: np.ndarray) -> np.ndarray:
        unlabelled = replace(_with_inputs(test, x), y=test.y.new_zeros(len(x)))
        return as_array(predict(task.model, unlabelled))

    return Trial(_read_only(test.x), _read_only(test.y), outputs)


def _with_inputs(examples: Examples, x: np.ndarray) -> Examples:
    return replace(examples, x=to_tensor(x).to(examples.x))


def _read_only(tensor: torch.Tensor) -> np.ndarray:
    array = as_array(tensor).view()
    array.flags.writeable = False
    return array
