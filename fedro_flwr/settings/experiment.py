"""What an experiment is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

from fedro_flwr._util.draws import generator
from fedro_flwr.settings.execution import Execution
from fedro_flwr.settings.keys import (
    CLOSED,
    AnySpelling,
    Count,
    NotNegative,
    Number,
    Positive,
    Whole,
    key,
    keys,
)
from fedro_flwr.settings.part import Part

NO_ATTACK = Part("none")
HONEST = Part("honest")
MOST_PER_ROUND = 10_000  # The rules that use distances hold several n × n matrices.

UNUSUAL = 1  # The client that differs from the others, where a key says that one does.

_A_PART = "a name or an import path"
DIRICHLET = "dirichlet", "dirichlet_in_turns"  # The partitions that take `alpha`.
_Ours = Literal["dirichlet", "dirichlet_in_turns", "iid", "sorted", "natural", "auto", "validation"]
_Path = Annotated[str, Field(pattern=r"^\w+(\.\w+)+$")]
_Partition = Annotated[_Ours, AnySpelling] | _Path
_Optimizer = Annotated[str, Field(pattern=r"^\w+$"), AnySpelling] | _Path
_Schedule = Literal["constant", "paper", "warmup", "cosine", "restarts", "theorem5", "theorem5_pl"]
_TINY, _HUGE = 1e-30, 1e30  # The largest float32 is about 3e38.


@dataclass(frozen=True, config=CLOSED)
class Settings:
    """One experiment."""

    strategy: Part = key(
        Part("cwtm"), "The rule by which the server combines the clients' updates", values=_A_PART
    )
    pre: tuple[str, ...] = key(
        (),
        "Steps that change the updates before the rule sees them, such as `[nnm]`",
        values="a list of steps",
    )
    attack: Part = key(
        Part("gaussian"),
        "What the Byzantine clients do. With `none`, they train honestly",
        values=_A_PART,
    )
    client: Part = key(
        HONEST,
        "The class of the honest clients, which is `HonestClient` or a subclass",
        values="honest or an import path",
    )
    n: Count = key(16, "The number of clients", le=1_000_000)
    f: Whole = key(
        4, "The number of Byzantine clients, which must be below n/2. They are the last f clients"
    )
    fhat: Annotated[Whole | Literal["auto"], AnySpelling] = key(
        4,
        "The server's estimate of f. A value below f gives a warning. A rule that finds the "
        "attackers itself, such as `trust`, is recorded with `auto`",
    )
    alpha: Number = key(
        1.0,
        "The concentration of `partition=dirichlet`. The smaller it is, the more the clients' "
        "data differ",
        ge=_TINY,
    )
    seed: Whole = key(
        0, "The seed for the initial model, the partition, the batches, the sampling and the attack"
    )

    data: Part = key(Part("digits"), "The data set, which also decides the task", values=_A_PART)
    model: Part = key(Part("mlp"), "The model that the clients train", values=_A_PART)
    partition: _Partition = key(
        "dirichlet",
        "How the training examples are divided among the clients. `auto` means `natural` if the "
        "data name their clients, and `dirichlet` otherwise",
        values="dirichlet, dirichlet_in_turns, iid, sorted, natural, auto, validation or an import "
        "path",
    )
    partition_options: dict[str, Any] = key(
        {},
        "The options of a partitioner that is given by its import path. Type each as "
        "`partition.NAME=VALUE`",
        values="a dict",
    )
    sizes: Annotated[Literal["equal", "lognormal", "falling", "giant"], AnySpelling] = key(
        "equal",
        "How the clients' numbers of examples compare, under the partitions `dirichlet`, `iid` "
        "and `sorted`",
    )
    examples: Count | None = key(
        None,
        "The largest number of training examples to divide among the clients. If unset, all are "
        "divided",
    )
    lone_class: Whole | None = key(
        None,
        "A class, given by its number, that only client 1 holds. If unset, there is no such class",
    )
    lone_images: bool = key(
        False, "Whether client 1's images are transposed, as if they came from another scanner"
    )
    copies: Count = key(1, "How many clients, from client 0 on, hold the very same examples")
    joins: Count = key(1, "The first round in which client 1 takes part")
    reconnects: Count | None = key(
        None, "The round from which client 1 has a new id. If unset, it keeps its id"
    )
    workloads: tuple[Count, ...] = key(
        (),
        "For each client in turn, a factor on its `local_epochs`. The list repeats",
        values="a list of whole numbers",
    )
    update_noise: NotNegative = key(
        0.0,
        "The standard deviation of the noise that honest clients add to each value, as for privacy",
        le=_HUGE,
    )
    weights: Annotated[Literal["auto", "equal", "size", "declared"], AnySpelling] = key(
        "auto",
        "How the server weighs the clients. `size` uses each client's true number of examples. "
        "`declared` uses the number that the client reports, up to a cap. `auto` means `declared` "
        "for `trust`, and `equal` for other rules",
    )
    sample: Count | None = key(
        None,
        f"The number of clients drawn for each round, at most {MOST_PER_ROUND:,}. It must be "
        "enough for the rule at the given `fhat`. If unset, all clients take part",
    )
    sample_attackers: Whole | None = key(
        None,
        "How many of the clients drawn for each round are Byzantine. If unset, chance decides",
    )
    availability: Positive = key(
        1.0, "The probability that an honest client replies when it is drawn for a round", le=1
    )
    attacker_data: Annotated[Literal["own", "copied"], AnySpelling] = key(
        "own",
        "Where the Byzantine clients' examples come from. With `own`, the data are divided among "
        "all n clients. With `copied`, the honest clients divide them all, and each Byzantine "
        "client gets a random copy of as many as the median honest client has",
    )
    attack_start: Count = key(
        1, "The first round of the attack. Before that round, all clients train honestly"
    )
    attack_stop: Count | None = key(
        None, "The last round of the attack. If unset, it goes on to the end"
    )
    attack_period: Count | None = key(
        None,
        "From `attack_start` on, the attackers are honest for this many rounds, then attack for "
        "as many, and so on. If unset, they attack without a pause",
    )
    attack_noise: NotNegative = key(
        0.0,
        "The size of the noise that each attacker adds to its update, in standard deviations of "
        "the honest updates",
        le=1_000_000,
    )
    attack_rename: Count | None = key(
        None,
        "The number of rounds after which the attackers take new ids, again and again. If unset, "
        "they keep their ids",
    )
    attack_claim: Positive = key(
        1.0,
        "Under `weights=declared`, the attackers report their number of examples multiplied by "
        "this factor",
        le=1_000_000,
    )
    missing: Annotated[Literal["byzantine", "honest"], AnySpelling] = key(
        "honest",
        "What the server assumes about a client that does not reply. With `byzantine`, each such "
        "client counts as one of the f̂ Byzantine clients",
    )
    validation_size: Whole = key(
        100,
        "The number of examples in the server's validation set, if the run needs one. `trust` "
        "also works with 0",
    )
    evaluate: Whole = key(
        64,
        "On how many of its examples each client measures its loss after a round, for `trust` "
        "with `validation_size=0`. With 0, no round is checked",
    )
    hold_out: bool = key(
        False,
        "Whether to give the server a validation set under every rule. The set is drawn evenly by "
        "class, and is taken away from the clients",
    )
    validation_classes: Count | None = key(
        None,
        "Draw the server's validation set from only this many classes, starting with the first. "
        "If unset, all classes are used",
    )

    start: str | None = key(
        None,
        "The folder of a finished run, whose model training starts from. If unset, it is new",
    )
    pretrain: Whole = key(
        0,
        "The number of steps for which the starting model is trained first, on the examples of "
        "all honest clients but client 1",
        le=100_000,
    )
    rounds: Count = key(60, "The number of rounds of training (T in the paper)", le=1_000_000)
    local_steps: Count = key(
        5,
        "The number of training steps that each client takes in a round (H in the paper)",
        le=100_000,
    )
    local_epochs: Count | None = key(
        None,
        "The number of passes that each client makes over its data in a round. If unset, "
        "`local_steps` applies instead",
        le=100_000,
    )
    batch_size: Count | None = key(
        32,
        "The number of examples in one training step. If unset, a step uses all of the client's "
        "examples",
    )
    lr: Positive = key(0.01, "The clients' learning rate, or step size", le=_HUGE)
    schedule: Annotated[_Schedule, AnySpelling] = key(
        "constant",
        "How the learning rate is set. `paper` divides `lr` by 10 after half of the rounds, and "
        "again after three quarters. `warmup` begins with a thousandth of it, and reaches it in "
        "round 7. `cosine` lowers it to nearly 0 by the last round, and `restarts` does so every "
        "10 rounds. `theorem5` and `theorem5_pl` ignore `lr`, and use the step sizes of the "
        "paper's Theorem 5",
    )
    smoothness: Number = key(
        1.0,
        "The smoothness constant L in the step sizes of `schedule=theorem5` and `theorem5_pl`",
        ge=_TINY,
    )
    beta: Positive = key(0.5, "The constant β in the step size of `schedule=theorem5_pl`", lt=1)
    weight_decay: NotNegative = key(
        0.0, "The strength of the L2 penalty in the clients' training", le=_HUGE
    )
    momentum: NotNegative = key(
        0.0,
        "The clients' momentum: β in v = βv + (1 − β)g, where g is the gradient. Each client "
        "keeps its v from round to round",
        lt=1,
    )
    optimizer: _Optimizer = key(
        "sgd",
        "The clients' optimizer, which starts afresh in each round",
        values="the name of a class in torch.optim, or an import path",
    )
    optimizer_options: dict[str, Any] = key(
        {},
        "The optimizer's own arguments, beside `lr` and `weight_decay`. Type each as "
        "`optimizer.NAME=VALUE`, as in `optimizer.momentum=0.9` for torch's usual momentum",
        values="a dict",
    )
    proximal_mu: NotNegative = key(
        0.0,
        "The strength of FedProx's penalty in the clients' training: μ in μ‖w − w_server‖²/2",
        le=_HUGE,
    )
    server: Annotated[Literal["avg", "avgm", "adam", "yogi"], AnySpelling] = key(
        "avg",
        "The optimizer that the server applies to the rule's result. `avg` takes a plain step, "
        "and the others are Flower's FedAvgM, FedAdam and FedYogi",
    )
    server_lr: Positive | None = key(
        None,
        "The learning rate of the server's optimizer. If unset, it is 1 for `avg` and `avgm`, "
        "and 0.01 for `adam` and `yogi`",
        le=_HUGE,
    )
    server_momentum: NotNegative = key(
        0.9, "The momentum of the server's optimizer. For `adam` and `yogi`, this is β₁", lt=1
    )
    precision: Annotated[Literal["full", "mixed"], AnySpelling] = key(
        "full", "The precision of training. `mixed` runs the forward passes in bfloat16"
    )
    output: Annotated[Literal["last", "random"], AnySpelling] = key(
        "last",
        "Which model the run reports. `last` is the final model. `random` draws one uniformly "
        "from the models at the start of each round, as the paper's Algorithm 1 does",
    )

    execution: Execution = Field(default_factory=Execution)
    idle: frozenset[str] = frozenset()  # The keys that have no effect on this experiment.
    code: Mapping[str, str] = Field(default_factory=dict)  # The digests of the user's code.

    @property
    def per_round(self) -> int:
        return self.sample or self.n

    @property
    def added_attackers(self) -> int:
        """The number of clients that get no part of the data, but only copies."""
        return self.f if self.attacker_data == "copied" else 0

    @property
    def estimate(self) -> int | None:
        """The server's estimate f̂, or None if the rule finds the attackers itself."""
        return self.fhat if isinstance(self.fhat, int) else None

    def attacks_in(self, t: int) -> bool:
        since = t - self.attack_start
        resting = self.attack_period is not None and since // self.attack_period % 2 == 0
        return (
            self.attack != NO_ATTACK and since >= 0 and t <= (self.attack_stop or t) and not resting
        )

    def is_available(self, client: int, t: int) -> bool:
        """Whether an honest client replies if it is drawn for round t."""
        draw = self.availability < 1 and generator(self.seed, "availability", t, client).random()
        return draw < self.availability

    def node_id(self, client: int, t: int) -> int:
        """The id by which the server knows a client. Modulo n, it is the client's number."""
        if self.attack_rename is not None and client >= self.n - self.f:
            return client + self.n * ((t - 1) // self.attack_rename)
        return client + self.n * (client == UNUSUAL and t >= (self.reconnects or t + 1))

    @property
    def partitioner(self) -> Part:
        return Part(self.partition, self.partition_options)

    @property
    def parts(self) -> list[Part]:
        optimiser = Part(self.optimizer, self.optimizer_options)
        given = self.strategy, self.attack, self.client, self.data, self.model
        return [*given, self.partitioner, optimiser]

    @property
    def has_plain_optimizer(self) -> bool:
        return self.optimizer in ("sgd", "adam") and not self.optimizer_options

    @property
    def has_plain_clients(self) -> bool:
        """Whether the honest clients can train without a client class, and so in stacks."""
        return self.client == HONEST and self.has_plain_optimizer

    def ignoring(self, *names: str, **values: Any) -> "Settings":
        """Mark keys as having no effect, and reset them, so that one experiment has one name."""
        values = {name: keys(Settings)[name].default for name in names} | values
        return replace(self, idle=self.idle | values.keys(), **values)

    def identity(self) -> dict[str, Any]:
        """All that makes this experiment what it is, as plain values under the command's keys."""
        flat: dict[str, Any] = {}
        for name in keys(Settings):
            value = getattr(self, name)
            if isinstance(value, Part):
                flat[name] = value.name
                flat |= {
                    f"{name}.{option}": value.options[option] for option in sorted(value.options)
                }
            else:
                flat[name] = list(value) if isinstance(value, tuple) else value
        return flat
