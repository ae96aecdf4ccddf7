"""How an experiment is carried out. These keys change a result by rounding at most."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from pydantic.dataclasses import dataclass

from fedro_flwr.errors import normalise
from fedro_flwr.settings.keys import CLOSED, AnySpelling, Count, NotNegative, Positive, Whole, key

_Device = Annotated[
    str,
    Field(pattern=r"^(auto|cpu|cuda(:(0|[1-9]\d?))?)$"),
    BeforeValidator(lambda value: normalise(str(value)).replace("gpu", "cuda")),
]


@dataclass(frozen=True, config=CLOSED)
class Resources:
    """What Ray may use."""

    cpus: Positive = key(
        1.0, "CPUs for each actor. Its threads are this, rounded down, and at least 1"
    )
    gpus: NotNegative | None = key(
        None,
        "GPUs for each actor: a fraction up to 1, or a whole number. null is 1 if there is a GPU "
        "and `device` allows it",
    )
    max_cpus: Positive | None = key(None, "A cap on the CPUs of all actors together")
    max_gpus: NotNegative | None = key(None, "A cap on the GPUs of all actors together")
    address: Annotated[str, BeforeValidator(str)] | None = key(None, "A cluster to join")
    retries: Whole = key(2, "Further tries of a cell that crashes before its next checkpoint")


@dataclass(frozen=True, config=CLOSED)
class Execution:
    """These are no part of a run's identity, so they may change when it resumes."""

    engine: Literal["local", "ray"] = key("local", "`ray` spreads one run's clients over actors")
    device: _Device = key(
        "auto", "`auto` takes a CUDA GPU if there is one", values="auto, cpu, cuda or cuda:N"
    )
    stack: Annotated[Literal["auto", "compiled"] | bool, AnySpelling] = key(
        "auto",
        "Train many clients as one computation. `auto` does so on a CPU for small models without "
        "convolutions, and on a GPU takes the fastest correct path. "
        "`compiled` compiles the step of a built-in model",
    )
    eval_every: Count = key(1, "Rounds between tests. The last round is always tested")
    checkpoint_seconds: NotNegative = key(
        1.0, "Work between checkpoints, for each 4 MB of them. 0 is every round"
    )
    log: Annotated[Literal["tensorboard"], AnySpelling] | None = key(
        None, "Also write each round's numbers for TensorBoard, into the run's folder"
    )
    alerts: bool = key(
        False, "Count the server's alerts in rounds.csv, as a deployment raises them"
    )
    data_root: Path | None = None  # typed as data.root
    resources: Resources = Field(default_factory=Resources)
