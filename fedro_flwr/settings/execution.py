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
        1.0,
        "The number of CPUs for each actor, which is one of Ray's worker processes. An actor gets "
        "one thread for each whole CPU, and at least one",
    )
    gpus: NotNegative | None = key(
        None,
        "The number of GPUs for each actor: a fraction up to 1, or a whole number. If unset, it "
        "is 1 if there is a GPU and `device` allows it, and 0 otherwise",
    )
    max_cpus: Positive | None = key(
        None, "The most CPUs that all actors together may use. If unset, there is no cap"
    )
    max_gpus: NotNegative | None = key(
        None, "The most GPUs that all actors together may use. If unset, there is no cap"
    )
    address: Annotated[str, BeforeValidator(str)] | None = key(
        None,
        "The address of a Ray cluster to join. If unset, the command starts Ray on this machine",
    )
    retries: Whole = key(
        2, "How many more times a sweep tries a cell that keeps crashing before its next checkpoint"
    )


@dataclass(frozen=True, config=CLOSED)
class Execution:
    """The keys that are no part of a run's identity, and so may change when the run resumes."""

    engine: Literal["local", "ray"] = key(
        "local",
        "Where a single run trains its clients: `local` in this process, or `ray` on several of "
        "Ray's worker processes",
    )
    device: _Device = key(
        "auto",
        "The device to train on. `auto` uses a CUDA GPU if there is one",
        values="auto, cpu, cuda or cuda:N",
    )
    stack: Annotated[Literal["auto", "compiled"] | bool, AnySpelling] = key(
        "auto",
        "Whether to train many clients as one computation. `compiled` also compiles the training "
        "step, for the built-in models. On a CPU, `auto` stacks small models without "
        "convolutions. On a GPU, `auto` tries the other values and uses the fastest correct one",
    )
    eval_every: Count = key(
        1, "The number of rounds between tests of the model. The last round is always tested"
    )
    checkpoint_seconds: NotNegative = key(
        1.0,
        "The seconds of work between checkpoints. For checkpoints over 4 MB, the time grows in "
        "proportion to their size. With 0, every round is saved",
    )
    log: Annotated[Literal["tensorboard", "wandb", "mlflow"], AnySpelling] | None = key(
        None,
        "A tracker that also gets each round's numbers: TensorBoard, Weights & Biases or MLflow",
    )
    alerts: bool = key(
        False,
        "Whether the server raises alerts about broken clients, as in a deployment. They are "
        "counted in rounds.csv",
    )
    data_root: Path | None = None  # The path that the user types as `data.root`.
    resources: Resources = Field(default_factory=Resources)
