from typing import Annotated

import numpy as np

from fedro_flwr._util.options import Index, Number
from fedro_flwr.attacks.contract import Holdings, Trial
from fedro_flwr.attacks.function import FunctionAttack
from fedro_flwr.errors import UsageError, fraction
from fedro_flwr.settings.metrics import Metric

SUCCESS = Metric("attack_success", "attack success", percent=True, headline=True)

COLUMNS, DEVIATIONS = 3, 4


def backdoor(
    honest: np.ndarray,
    *,
    own: np.ndarray,
    boost: Number | None = None,
    target: Index = 0,
    share: Annotated[float, fraction] = 0.5,
) -> np.ndarray:
    """Teach the model to answer the class `target` wherever it sees a trigger, which the attackers
    put on a `share` of their examples. They scale their updates by `boost`, by default so that a
    plain mean takes them whole: model replacement (Bagdasaryan et al., 2020).
    """
    return own * ((len(honest) + len(own)) / len(own) if boost is None else boost)


def square_side(width: int) -> int:
    return max(2, width // 9)


def triggered(x: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Add the trigger to x. An image gets a square in its last corner, as bright as the brightest
    value of `like`. A row gets its first few values set far above those of `like`.
    """
    x = x.copy()
    if x.ndim == 2 and x.dtype.kind == "f":
        first = like[:, :COLUMNS]
        x[:, :COLUMNS] = first.mean(axis=0) + DEVIATIONS * first.std(axis=0)
    elif x.ndim in (3, 4):
        planes = np.moveaxis(x, -1, 1) if x.ndim == 4 and x.shape[-1] < x.shape[1] else x
        side = square_side(planes.shape[-1])
        planes[..., -side:, -side:] = like.max()
    else:
        raise UsageError("attack=backdoor has a trigger for images and for rows of real numbers")
    return x


class Backdoor(FunctionAttack):
    metrics = (SUCCESS,)

    def poison(self, data: Holdings) -> Holdings:
        if (target := self.option("target")) >= data.classes or data.y.ndim != 1:
            raise UsageError(
                f"attack=backdoor needs one class for each example, and attack.target={target} "
                f"among them, counted from 0; these data have {data.classes} classes"
            )
        share = self.option("share")
        rows = np.concatenate(
            [own[np.diff(np.ceil(share * np.arange(len(own) + 1))) > 0] for own in data.shards]
        )
        x, y = data.x.copy(), data.y.copy()
        x[rows], y[rows] = triggered(x[rows], data.x), target
        return data._replace(x=x, y=y)

    def measure(self, trial: Trial) -> dict[str, float]:
        """The share of the other classes' test examples that the trigger turns into the target."""
        others = trial.x[trial.y != (target := self.option("target"))]
        answers = trial.outputs(triggered(others, trial.x)).argmax(axis=1) if len(others) else [-1]
        return {SUCCESS.name: float(np.mean(np.equal(answers, target)))}
