"""What an experiment is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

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
MOST_PER_ROUND = 10_000  # the rules that go by distance hold several n × n matrices

_A_PART = "a name or an import path"
_Partition = (
    Annotated[Literal["dirichlet", "iid", "sorted", "natural", "auto", "validation"], AnySpelling]
    | Annotated[str, Field(pattern=r"^\w+(\.\w+)+$")]
)
_TINY, _HUGE = 1e-30, 1e30  # float32 ends at 3e38


@dataclass(frozen=True, config=CLOSED)
class Settings:
    """One experiment."""

    strategy: Part = key(Part("cwtm"), "The rule", values=_A_PART)
    pre: tuple[str, ...] = key((), "Steps in front of the rule", values="a list of steps")
    attack: Part = key(
        Part("gaussian"), "With `none`, the Byzantine clients train honestly", values=_A_PART
    )
    n: Count = key(16, "Clients", le=1_000_000)
    f: Whole = key(4, "How many of them are Byzantine: the last f, with f < n/2")
    fhat: Annotated[Whole | Literal["auto"], AnySpelling] = key(
        4,
        "The server's estimate of f. Below f it draws a warning. A rule that finds the attackers "
        "itself, such as `trust`, is recorded with `auto`",
    )
    alpha: Number = key(
        1.0, "Dirichlet concentration: the smaller, the more the clients differ", ge=_TINY
    )
    seed: Whole = key(0, "Of the model, partition, batches, sampling and attack")

    data: Part = key(Part("digits"), "The data, and with them the task", values=_A_PART)
    model: Part = key(Part("mlp"), "What the clients train", values=_A_PART)
    partition: _Partition = key(
        "dirichlet",
        "How the clients share the data. `auto` is `natural` where the data name their clients, "
        "and else `dirichlet`",
        values="dirichlet, iid, sorted, natural, auto, validation or an import path",
    )
    partition_options: dict[str, Any] = key(
        {}, "For a partitioner's import path, typed as `partition.NAME=`", values="a dict"
    )
    sizes: Annotated[Literal["equal", "lognormal", "falling", "giant"], AnySpelling] = key(
        "equal", "Of the clients' data, where we split them"
    )
    examples: Count | None = key(None, "The most that we split among the clients; null is all")
    lone_class: Whole | None = key(None, "The number of a class that client 1 alone holds")
    weights: Annotated[Literal["auto", "equal", "size", "declared"], AnySpelling] = key(
        "auto",
        "With `size`, the server weighs each client by its examples. With `declared` it takes "
        "their word for those, and caps them. `auto` is `declared` for `trust`, and else `equal`",
    )
    sample: Count | None = key(
        None,
        f"Clients drawn for each round, {MOST_PER_ROUND:,} at most; null is all. The rule's "
        "condition applies to this number",
    )
    availability: Positive = key(1.0, "The chance that a sampled honest client replies", le=1)
    attack_start: Count = key(1, "The first round of the attack. Before it, all train honestly")
    attack_period: Count | None = key(
        None, "From then on, honest for so many rounds, attacking for as many, and so on"
    )
    attack_noise: NotNegative = key(
        0.0, "Each attacker adds its own noise, of so many honest deviations", le=1_000_000
    )
    attack_rename: Count | None = key(None, "The attackers take new ids after so many rounds")
    attack_claim: Positive = key(
        1.0, "The attackers declare so many times their examples", le=1_000_000
    )
    missing: Annotated[Literal["byzantine", "honest"], AnySpelling] = key(
        "honest", "What silence is taken for. `byzantine` uses up f̂"
    )
    validation_size: Whole = key(
        100, "Examples in the server's validation set, if it has one. `trust` can do with 0"
    )
    hold_out: bool = key(
        False, "Draw them evenly by class and keep them from the clients, whatever the rule"
    )
    validation_classes: Count | None = key(None, "Draw them only from the first so many classes")

    rounds: Count = key(60, "T, the rounds of training", le=1_000_000)
    local_steps: Count = key(5, "H, each client's steps in a round", le=100_000)
    local_epochs: Count | None = key(
        None, "Passes over a client's own data in a round, in place of `local_steps`", le=100_000
    )
    batch_size: Count | None = key(32, "Examples in a step; null is all of a client's")
    lr: Positive = key(0.01, "The step size", le=_HUGE)
    schedule: Annotated[Literal["constant", "paper", "theorem5", "theorem5_pl"], AnySpelling] = key(
        "constant",
        "`paper` divides `lr` by 10 at T/2 and 3T/4. The last two ignore `lr`, and take the step "
        "sizes of Theorem 5",
    )
    smoothness: Number = key(1.0, "L in Theorem 5's step sizes", ge=_TINY)
    beta: Positive = key(0.5, "β in the step size of `theorem5_pl`", lt=1)
    weight_decay: NotNegative = key(0.0, "The L2 penalty", le=_HUGE)
    momentum: NotNegative = key(
        0.0, "β in each client's v = βv + (1 − β)g, which lasts from round to round", lt=1
    )
    optimizer: Annotated[Literal["sgd", "adam"], AnySpelling] = key(
        "sgd", "Each client's. Adam starts afresh in each round"
    )
    proximal_mu: NotNegative = key(0.0, "μ in FedProx's penalty, μ‖w − w_server‖²/2", le=_HUGE)
    server: Annotated[Literal["avg", "avgm", "adam", "yogi"], AnySpelling] = key(
        "avg", "Flower's FedAvgM, FedAdam or FedYogi, behind the rule"
    )
    server_lr: Positive | None = key(
        None, "Its step size. null is 1 for `avgm`, and 0.01 for `adam` and `yogi`", le=_HUGE
    )
    server_momentum: NotNegative = key(0.9, "Its momentum, or β₁", lt=1)
    precision: Annotated[Literal["full", "mixed"], AnySpelling] = key(
        "full", "`mixed` runs forward passes in bfloat16"
    )
    output: Annotated[Literal["last", "random"], AnySpelling] = key(
        "last", "`random` reports a uniform draw from w₀ … w_{T−1}, as Algorithm 1 does"
    )

    execution: Execution = Field(default_factory=Execution)
    idle: frozenset[str] = frozenset()  # the keys that have no effect on this experiment
    code: Mapping[str, str] = Field(default_factory=dict)  # a digest of each of the user's parts

    @property
    def per_round(self) -> int:
        return self.sample or self.n

    @property
    def estimate(self) -> int | None:
        """f̂, unless the rule goes by no number."""
        return self.fhat if isinstance(self.fhat, int) else None

    def attacks_in(self, t: int) -> bool:
        since = t - self.attack_start
        resting = self.attack_period is not None and since // self.attack_period % 2 == 0
        return self.attack != NO_ATTACK and since >= 0 and not resting

    def node_id(self, client: int, t: int) -> int:
        """What the server knows a client by. Modulo n, it is the client's number."""
        renames = self.attack_rename is not None and client >= self.n - self.f
        return client + (self.n * ((t - 1) // (self.attack_rename or 1)) if renames else 0)

    @property
    def partitioner(self) -> Part:
        return Part(self.partition, self.partition_options)

    @property
    def parts(self) -> list[Part]:
        return [self.strategy, self.attack, self.data, self.model, self.partitioner]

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
