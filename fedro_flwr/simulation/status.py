"""How far a run is, for those who watch it."""

from dataclasses import dataclass

from fedro_flwr.store.checkpoint import Progress


@dataclass
class RunStatus:
    """How far a run is, and how its last test went."""

    round: int = 0
    _score: str = ""
    _tested: int = 0  # The round that `_score` is from.

    def update(self, progress: Progress) -> None:
        metric = progress.metrics[0]
        for row in progress.rows:
            self.round = int(row["round"] or 0)
            if (value := row.get(metric.name)) is not None:
                self._score, self._tested = f"{metric.name} {metric.show(value)}", self.round

    @property
    def score(self) -> str:
        stale = self._score and self._tested < self.round
        return f"{self._score} at round {self._tested}" if stale else self._score
