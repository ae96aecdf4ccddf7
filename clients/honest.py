"""The honest client of Algorithm 1."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar
from torch import nn
from torch.nn.functional import cross_entropy

from fedro_flwr.clients.rounds import ROUND_KEY, round_key
from fedro_flwr.errors import UsageError, fraction, positive, unknown, whole
from fedro_flwr.models.parameters import get_arrays, set_arrays
from fedro_flwr.settings.schedule import paper_decay
from fedro_flwr.training.examples import Shard, as_examples
from fedro_flwr.training.local import LocalSGD, Loss, train
from fedro_flwr.training.objectives import Classification, class_axis
from fedro_flwr.training.optimisers import OPTIMISERS
from fedro_flwr.training.prediction import predict


class HonestClient(NumPyClient):
    """A Flower client that trains any torch module, on the device that the module is on.

    Its parameters are the arrays of `model.state_dict()`, in order. Under Flower's FedProx, it adds
    the penalty that the server's `proximal_mu` asks for. Its `evaluate` reports `accuracy` if the
    model scores classes.

    Args:
        model: The module to train.
        data: A pair `(x, y)` of arrays or tensors, or a torch `Dataset`, which is read once.
        test_data: The examples for `evaluate`, in the form of `data`. The default is `data`.
        local_steps: How many steps it takes in each round.
        lr: The step size.
        batch_size: The examples in each step. None is all of them.
        weight_decay: The L2 penalty.
        momentum: β in v = βv + (1 - β)g. v outlives the round in the attribute `velocity`.
        optimizer: "sgd" or "adam". Adam starts afresh in each round, and takes no `momentum`.
        schedule: "paper" divides `lr` by 10 at half and again at three quarters of `rounds`. The
            server must then send the round as `config["server-round"]`.
        rounds: The number of rounds in all, which the schedule "paper" needs.
        loss: A function from outputs and targets to their mean loss.
        mixed_precision: Run the forward pass in bfloat16 where torch considers that safe.
        seed: Fixes every random draw, together with `client_id` and the round.
        client_id: This client's number.

    Examples:
        >>> data = torch.eye(2), torch.tensor([0, 1])
        >>> client = HonestClient(nn.Linear(2, 2), data, local_steps=50, lr=1)
        >>> trained, examples, metrics = client.fit(client.get_parameters({}), {})
        >>> client.evaluate(trained, {})[2]
        {'accuracy': 1.0}
    """

    def __init__(
        self,
        model: nn.Module,
        data: Any,
        *,
        test_data: Any = None,
        local_steps: int = 5,
        lr: float = 0.1,
        batch_size: int | None = 32,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        schedule: Literal["constant", "paper"] = "constant",
        rounds: int | None = None,
        loss: Loss = cross_entropy,
        mixed_precision: bool = False,
        seed: int = 0,
        client_id: int = 0,
        optimizer: Literal["sgd", "adam"] = "sgd",
    ) -> None:
        if schedule not in ("constant", "paper"):
            raise UsageError(f"schedule must be 'constant' or 'paper', not {schedule!r}")
        if optimizer not in OPTIMISERS:
            raise unknown("optimizer", str(optimizer), OPTIMISERS)
        if optimizer == "adam" and momentum:
            raise UsageError("optimizer='adam' has its own momentum; leave that argument out")
        self._model, self._lr = model, positive("lr", lr)
        self._decay_over = whole("rounds", rounds, least=1) if schedule == "paper" else None
        self._id = whole("client_id", client_id)
        self._sgd = LocalSGD(
            steps=whole("local_steps", local_steps, least=1),
            batch_size=None if batch_size is None else whole("batch_size", batch_size, least=1),
            weight_decay=weight_decay and positive("weight_decay", weight_decay),
            momentum=fraction("momentum", momentum),
            loss=loss,
            mixed_precision=mixed_precision,
            seed=whole("seed", seed),
            optimizer=optimizer,
        )
        self._shard = self._load(data)
        self._test = self._shard if test_data is None else self._load(test_data)
        self.velocity: np.ndarray | None = None

    def get_parameters(self, config: dict[str, Scalar]) -> NDArrays:
        return get_arrays(self._model)

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        t, lr = round_key(config, parameters), self._lr
        if self._decay_over:
            if ROUND_KEY not in config:
                raise UsageError(
                    "schedule='paper' needs the round: give the strategy "
                    f"on_fit_config_fn=lambda t: {{{ROUND_KEY!r}: t}}"
                )
            lr *= paper_decay(t, self._decay_over)
        # Flower's two APIs spell it differently.
        mu = config.get("proximal_mu", config.get("proximal-mu"))
        sgd = replace(self._sgd, proximal_mu=positive("proximal_mu", mu)) if mu else self._sgd
        arrays, loss, self.velocity = train(
            self._model, parameters, self._shard, sgd, lr, (t, self._id), self.velocity
        )
        return [*arrays], len(self._shard.indices), {"train_loss": loss}

    @torch.no_grad()
    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """The loss and, if the model scores classes for each target, the accuracy."""
        set_arrays(self._model, parameters)
        examples, loss = self._test.examples(), self._sgd.loss
        outputs, y = predict(self._model, examples), examples.y
        metrics: dict[str, Scalar] = {}
        if (axis := class_axis(outputs, y, loss)) is not None:
            metrics["accuracy"] = Classification(axis).accuracy(outputs, y)
        return float(loss(outputs, y)), len(y), metrics

    def _load(self, data: Any) -> Shard:
        like = next(self._model.parameters(), torch.empty(0))
        pool = as_examples(data, like.dtype).to(like.device)
        return Shard(pool, np.arange(len(pool)))
