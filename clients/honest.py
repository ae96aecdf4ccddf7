"""The honest client of Algorithm 1, which is also the base of every client that trains."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch
from flwr.client import Client, NumPyClient
from flwr.common import Config, ConfigRecord, Context, FitIns, FitRes, Metrics, NDArrays
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import LBFGS, SGD, Adam, Optimizer

from fedro_flwr._util import trees
from fedro_flwr._util.draws import generator
from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.clients.memory import packed, unpacked
from fedro_flwr.clients.options import check_options
from fedro_flwr.clients.rounds import ROUND_KEY, round_key
from fedro_flwr.errors import UsageError, fraction, normalise, positive, whole
from fedro_flwr.models.parameters import get_arrays, set_arrays, to_array
from fedro_flwr.settings.schedule import paper_decay
from fedro_flwr.training.examples import Shard, as_examples
from fedro_flwr.training.local import LocalSGD, Loss, draw_batches, seeded_torch, unpack_velocities
from fedro_flwr.training.objectives import Classification, class_axis
from fedro_flwr.training.optimisers import torch_optimiser
from fedro_flwr.training.prediction import predict

Batch = tuple[Tensor, Tensor]

_AT_ONCE = 256  # The examples in a batch of `examples`.
_RECORD = "fedro-client"  # The state's name in Flower's context.


class HonestClient(NumPyClient):
    """A Flower client that trains any torch module, on the device that the module is on.

    Its parameters are the arrays of `model.state_dict()`, in order. Under Flower's FedProx, it adds
    the penalty that the server's `proximal_mu` asks for. Its `evaluate` reports `accuracy` if the
    model scores classes.

    A subclass may override `fit`, or any of its parts: `begin`, `batches`, `loss`, `backward`,
    `optimizer`, `step` and `finish`. Its annotated class attributes are its options.

    Args:
        model: The module to train.
        data: A pair `(x, y)` of arrays or tensors, or a torch `Dataset`, which is read once.
        test_data: The examples for `evaluate`, in the form of `data`. The default is `data`.
        local_steps: How many steps it takes in each round.
        local_epochs: How many passes it makes over its data, in place of `local_steps`.
        lr: The step size.
        batch_size: The examples in each step. None is all of them.
        weight_decay: The L2 penalty.
        momentum: β in v = βv + (1 - β)g, for plain SGD. v outlives the round in `state`.
        optimizer: The name of a class in `torch.optim`, or an import path. It starts afresh in
            each round.
        optimizer_options: Further arguments of that class, such as torch's own `momentum`.
        schedule: "paper" divides `lr` by 10 at half and again at three quarters of `rounds`. The
            server must then send the round as `config["server-round"]`.
        rounds: The number of rounds in all, which the schedule "paper" needs.
        loss: A function from outputs and targets to their mean loss.
        mixed_precision: Run the forward pass in bfloat16 where torch considers that safe.
        seed: Fixes every random draw, together with `client_id` and the round.
        client_id: This client's number.
        travelling: The names in `model.state_dict()` that it exchanges. The default is all.
        **options: Values for a subclass's options.

    Attributes:
        model (nn.Module): The module that it trains.
        client_id (int): Its number.
        size (int): Its number of examples.
        batch_size (int): The examples in one step.
        steps (int): The steps in one round.
        state (dict): What it keeps from round to round: tensors, arrays, numbers and text, also in
            lists, tuples and dicts.
        shared (dict): The same, but in a simulation the attackers hand it on, each to the next.
        metrics (dict): What this round's reply reports. Add your own numbers.
        config (dict): What the server sent with this round's model.
        round (int): The round's number, or a checksum of the model if the server sends none.
        lr (float): This round's step size.
        rng (np.random.Generator): This client's own random numbers for this round.
        trainable (list[Tensor]): The parameters that it trains.
        received (list[Tensor]): Their values as the round began.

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
        local_epochs: int | None = None,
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
        optimizer: str = "sgd",
        optimizer_options: Mapping[str, Any] | None = None,
        travelling: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        check_options(type(self), options, named_parameters(HonestClient))
        vars(self).update(options)
        if schedule not in ("constant", "paper"):
            raise UsageError(f"schedule must be 'constant' or 'paper', not {schedule!r}")
        optimizer = optimizer if "." in str(optimizer) else normalise(str(optimizer))
        if momentum and (optimizer != "sgd" or optimizer_options):
            raise UsageError(
                f"optimizer={optimizer!r} has its own momentum; leave that argument out"
            )
        self._decay_over = whole("rounds", rounds, least=1) if schedule == "paper" else None
        self._sgd = LocalSGD(
            steps=whole("local_steps", local_steps, least=1),
            epochs=None if local_epochs is None else whole("local_epochs", local_epochs, least=1),
            batch_size=None if batch_size is None else whole("batch_size", batch_size, least=1),
            weight_decay=weight_decay and positive("weight_decay", weight_decay),
            momentum=fraction("momentum", momentum),
            loss=loss,
            mixed_precision=mixed_precision,
            seed=whole("seed", seed),
            optimizer=optimizer,
        )
        self._optimizer_options, self._names = optimizer_options or {}, travelling
        self.model, self.client_id = model, whole("client_id", client_id)
        self.lr = self._first_lr = positive("lr", lr)
        self._shard = self._load(data)
        self._test = self._shard if test_data is None else self._load(test_data)
        self.size = len(self._shard.indices)
        self.steps = self._sgd.steps_of(self._shard)
        self.batch_size = self._sgd.batch_of(self._shard)
        self.state: dict[Any, Any] = {}
        self.shared: dict[Any, Any] = {}

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Metrics]:
        """Play one round. The reply holds the model, `size` and `metrics`."""
        key = round_key(config, parameters), self.client_id
        with seeded_torch(generator(self._sgd.seed, "dropout", *key), self.device):
            self.begin(parameters, config)
            self.model.train()
            self._momenta: list[Tensor] = []
            optimizer = self.optimizer()
            losses = [self.step(optimizer, x, y).detach() for x, y in self.batches()]
            # Taking an update apart and adding it again would round the model.
            if type(self).finish is not HonestClient.finish:
                self._apply_finish()
        self.model.zero_grad()
        if self._momenta:
            self.velocity = to_array(torch.cat([each.flatten() for each in self._momenta]))
        mean: Metrics = {"train_loss": float(torch.stack(losses).mean(0))} if losses else {}
        return self.get_parameters(config), self.size, mean | self.metrics

    def begin(self, parameters: NDArrays, config: Config) -> None:
        """Load the server's model, and set this round's attributes. Any `fit` calls this first."""
        self.set_parameters(parameters)
        self.config, self.round = config, round_key(config, parameters)
        self.metrics: Metrics = {}
        self.rng = generator(self._sgd.seed, "client", self.round, self.client_id)
        self.trainable: list[Tensor] = [p for p in self.model.parameters() if p.requires_grad]
        self.received = [p.detach().clone() for p in self.trainable]
        if self._decay_over:
            if ROUND_KEY not in config:
                raise UsageError(
                    "schedule='paper' needs the round: give the strategy "
                    f"on_fit_config_fn=lambda t: {{{ROUND_KEY!r}: t}}"
                )
            self.lr = self._first_lr * paper_decay(self.round, self._decay_over)

    def batches(self) -> Iterator[Batch]:
        """The inputs and targets of each step."""
        if not hasattr(self, "round"):
            raise UsageError("a fit of your own must first call self.begin(parameters, config)")
        return draw_batches([self._shard], self._sgd, [(self.round, self.client_id)])

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """The model's mean loss on a batch."""
        return self._sgd.loss(self.model(x), y)

    def backward(self, loss: Tensor) -> None:
        """Set `grad` of each parameter in `trainable`."""
        loss.backward()
        # Flower's two APIs spell it differently.
        mu = self.config.get("proximal_mu", self.config.get("proximal-mu"))
        pull = positive("proximal_mu", mu) if mu else 0
        for p, start in zip(self.trainable, self.received, strict=True):
            if p.grad is None:
                p.grad = torch.zeros_like(p)
            if pull:
                p.grad = (p.detach() - start).mul_(pull).add_(p.grad)
            if p.grad.is_sparse and self._sgd.optimizer not in ("sgd", "sparseadam"):
                p.grad = p.grad.to_dense()

    def optimizer(self) -> Optimizer:
        """This round's optimiser."""
        sgd, options = self._sgd, dict(self._optimizer_options)
        if options or sgd.optimizer not in ("sgd", "adam"):
            return torch_optimiser(
                sgd.optimizer, options, self.trainable, self.lr, sgd.weight_decay
            )
        options = {"lr": self.lr, "weight_decay": sgd.weight_decay, "foreach": True}
        if sgd.optimizer == "adam":
            return Adam(self.trainable, **options)
        plain = SGD(self.trainable, momentum=sgd.momentum, dampening=sgd.momentum, **options)
        self._momenta = unpack_velocities([self.velocity], self.trainable, sgd)
        for p, momentum in zip(self.trainable, self._momenta, strict=False):
            plain.state[p]["momentum_buffer"] = momentum
        return plain

    def step(self, optimizer: Optimizer, x: Tensor, y: Tensor) -> Tensor:
        """Take one step on a batch, and return the loss before it."""

        def differentiate() -> Tensor:
            optimizer.zero_grad()
            with self._sgd.precision(self.device):
                loss = self.loss(x, y)
            self.backward(loss)
            return loss.detach()

        if isinstance(optimizer, LBFGS):
            return optimizer.step(differentiate)
        loss = differentiate()
        optimizer.step()
        return loss

    def finish(self, update: list[Tensor]) -> list[Tensor]:
        """The update to send, given the one that was learnt: `trainable` minus `received`."""
        return update

    def measure(self) -> dict[str, float]:
        """An attacker's numbers on `model`, which a simulation records whenever it tests one."""
        return {}

    def take(self, rows: Sequence[int] | np.ndarray, *, test: bool = False) -> Batch:
        """Some of its training or test examples, by their numbers from 0, without augmentation."""
        pool, indices = self._test if test else self._shard
        return pool.batch(torch.as_tensor(indices[rows], device=self.device))

    def examples(self, *, test: bool = False) -> Iterator[Batch]:
        """All of its training or test examples in order, a few at a time."""
        rows = np.arange(len((self._test if test else self._shard).indices))
        return (self.take(rows[at : at + _AT_ONCE], test=test) for at in rows[::_AT_ONCE])

    def get_parameters(self, config: Config) -> NDArrays:
        return get_arrays(self.model, self._names)

    def set_parameters(self, parameters: NDArrays) -> None:
        """Load a model that has the form of `get_parameters`."""
        set_arrays(self.model, parameters, self._names)

    @torch.no_grad()
    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Metrics]:
        """The loss and, if the model scores classes for each target, the accuracy."""
        self.set_parameters(parameters)
        examples, loss = self._test.examples(), self._sgd.loss
        outputs, y = predict(self.model, examples), examples.y
        metrics: Metrics = {}
        if (axis := class_axis(outputs, y, loss)) is not None:
            metrics["accuracy"] = Classification(axis).accuracy(outputs, y)
        return float(loss(outputs, y)), len(y), metrics

    def to_client(self, context: Context | None = None) -> Client:
        """The client for a `client_fn`. With Flower's `context`, its state outlives the message."""
        client = super().to_client()
        if context is None:
            return client
        self._recall(context)
        fit = client.fit

        def fit_and_remember(ins: FitIns) -> FitRes:
            result = fit(ins)
            self._store(context)
            return result

        client.fit = fit_and_remember  # type: ignore[method-assign]
        return client

    @contextmanager
    def remembering(self, context: Context) -> Iterator[None]:
        """Keep the state in Flower's `context`. Under the Message API, call `fit` within this."""
        self._recall(context)
        yield
        self._store(context)

    @property
    def device(self) -> torch.device:
        return self._shard.pool.y.device

    @property
    def velocity(self) -> np.ndarray | None:
        """The flat v of `momentum`, which is part of `state`."""
        return self.state.get("velocity")

    @velocity.setter
    def velocity(self, value: np.ndarray | None) -> None:
        self.state["velocity"] = value

    def _recall(self, context: Context) -> None:
        if _RECORD in context.state:
            memory: Any = context.state[_RECORD]["memory"]
            self.state, self.shared = unpacked(trees.load(memory), self.device)

    def _store(self, context: Context) -> None:
        memory = packed(self.state, "state"), packed(self.shared, "shared")
        context.state[_RECORD] = ConfigRecord({"memory": trees.save(memory)})

    def _apply_finish(self) -> None:
        pairs = [*zip(self.trainable, self.received, strict=True)]
        update = self.finish([p.detach() - start for p, start in pairs])
        if update is None or [x.shape for x in update] != [p.shape for p in self.trainable]:
            raise UsageError("finish must return a list of tensors like the one that it is given")
        for (p, start), change in zip(pairs, update, strict=True):
            p.detach().copy_(start + change.detach())

    def _load(self, data: Any) -> Shard:
        if isinstance(data, Shard):
            return data
        like = next(self.model.parameters(), torch.empty(0))
        pool = as_examples(data, like.dtype).to(like.device)
        return Shard(pool, np.arange(len(pool)))
