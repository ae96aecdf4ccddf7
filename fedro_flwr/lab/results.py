"""What `lab` returns. pandas and torch are loaded on first use, since the commands need neither."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedro_flwr.errors import UsageError
from fedro_flwr.lab import display
from fedro_flwr.settings import Part
from fedro_flwr.store.journal import WORST
from fedro_flwr.store.reading import Run

if TYPE_CHECKING:
    import pandas as pd
    from torch import Tensor, nn

    from fedro_flwr.search.verdict import Verdict
    from fedro_flwr.simulation.predictor import Predictor


class Result:
    """What a run gave.

    Attributes:
        status: "finished" or "diverged".
        accuracy: The final model's accuracy on the test set, from 0 to 1. None for regression.
        metrics: All that result.json holds.
        rounds: rounds.csv, with the round as its index.
        warnings: Why the result may not mean what it seems to, as when your attack sent only NaN.
        model: The final model, on the CPU. It takes prepared inputs, and `predict` takes raw ones.
            None if the folder does not say how to build it, or names code that is not allowed.

    Examples:
        >>> from fedro_flwr.lab import run
        >>> result = run(rounds=2)  # doctest: +ELLIPSIS
        cwtm...
        >>> result.status, len(result.rounds)
        ('finished', 3)
    """

    def __init__(self, stored: Run, model: Callable[[], Part]) -> None:
        from fedro_flwr.simulation.predictor import CannotPredict, Predictor

        self.status, self.metrics = stored.status, dict(stored.result or {})
        self.accuracy: float | None = stored.measured("accuracy")
        self.rounds = numeric(stored.rounds or {"round": []}).set_index("round")
        self.warnings = stored.caveats
        self._summary = f"{display.heading_of(stored.settings)}: {self.status}, {stored.score()}"
        self._predictor: Predictor | None = None
        try:
            self._predictor = Predictor(stored, model())
        except CannotPredict as error:
            self._why_not = str(error)
        self.model: nn.Module | None = self._predictor.model if self._predictor else None

    def predict(self, rows: Any, *keys: str) -> np.ndarray:
        """The model's answer for each of the raw rows, in your own labels or units.

        Args:
            rows: Data of the kind that the model was trained on: a DataFrame, a dict, an array or
                images, or a path to them.
            *keys: Keys that settle what is in doubt about a table, such as "data.missing=[-999]".
        """
        predictor, outputs = self._outputs(rows, keys)
        return predictor.answers(outputs)

    def predict_proba(self, rows: Any, *keys: str) -> pd.DataFrame:
        """Each class's probability for each of the raw rows, with a column for each class.

        Args:
            rows: The raw rows, as for `predict`.
            *keys: Keys about a table, as for `predict`.
        """
        predictor, outputs = self._outputs(rows, keys)
        found = predictor.probabilities(outputs)
        return found.set_axis(rows.index) if isinstance(rows, type(found)) else found

    def _outputs(self, rows: Any, keys: Sequence[str]) -> tuple[Predictor, Tensor]:
        if self._predictor is None:
            raise UsageError(self._why_not)
        outputs = self._predictor.outputs(rows, keys, notes := list[str]())
        for note in notes:
            display.warn(note)
        return self._predictor, outputs

    def __repr__(self) -> str:
        return f"<{'; '.join([self._summary, *self.warnings])}>"


class RedTeamResult:
    """What a red team found. Its figures are means over seeds that the search did not see.

    Attributes:
        worst_accuracy: The accuracy under the worst attack, from 0 to 1. None for regression.
        oracle_accuracy: The accuracy of the oracle, which averages exactly the honest replies.
        description: The worst attack, in words.
        replay: The file from which `run(experiment=...)` replays it. Pass your own objects too.
        summary: The fields of redteam.json.
        tried: A row for each attack of the search, with its keys and its result on the first seed.

    Examples:
        >>> from fedro_flwr.lab import redteam
        >>> keys = {"n": 3, "f": 1, "fhat": 1, "rounds": 2, "trials": 2, "device": "cpu"}
        >>> found = redteam(**keys)  # doctest: +ELLIPSIS
        cwtm...
        >>> found.replay.name
        'worst.yaml'
    """

    def __init__(self, verdict: Verdict, folder: Path) -> None:
        self.summary, self.replay = verdict.to_json(), folder / WORST
        self.worst_accuracy: float | None = self.summary["worst_accuracy"]
        self.oracle_accuracy: float | None = self.summary["oracle_accuracy"]
        self.description: str = self.summary["description"]
        self.tried = numeric(each | each["attack"] for each in self.summary["tried"])
        self._conclusion = verdict.conclusion

    def __repr__(self) -> str:
        return f"<{self._conclusion}>"


def numeric(rows: Any) -> pd.DataFrame:
    """A DataFrame of the rows, in which a column of numbers with gaps has a numeric dtype."""
    import pandas as pd

    frame = pd.DataFrame(rows)
    return frame.where(frame.notna(), float("nan")).infer_objects()
