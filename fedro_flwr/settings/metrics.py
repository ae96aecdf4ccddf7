"""What a task says about a number that it measures, so that others can show it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    name: str  # The name in rounds.csv and result.json.
    label: str  # The name in tables and figures.
    percent: bool = False  # Whether the value is stored as a fraction and shown in percent.
    higher_is_better: bool | None = False  # It is None if neither direction is known to be better.
    headline: bool = False  # Whether it is always shown beside the task's first metric.

    @property
    def scale(self) -> int:
        return 100 if self.percent else 1

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, that makes a higher value the better one. It is 0 if unknown."""
        return {True: 1, False: -1, None: 0}[self.higher_is_better]

    @property
    def most(self) -> float:
        """The highest value that the metric can have, in the unit that is shown."""
        return self.scale if self.percent or self.name in ("auroc", "r2") else float("inf")

    @property
    def heading(self) -> str:
        return self.label + (" (%)" if self.percent else "")

    def show(self, value: float) -> str:
        """Format a stored value for a line of progress."""
        return f"{value:.2%}" if self.percent else f"{value:.6g}"


ACCURACY = Metric("accuracy", "test accuracy", percent=True, higher_is_better=True)
LOSS = Metric("loss", "test loss")
TRAIN_LOSS = Metric("train_loss", "training loss")
BALANCED_ACCURACY = Metric("balanced_accuracy", "balanced accuracy", True, True)
AUROC = Metric("auroc", "AUROC", higher_is_better=True)
LONE_RECALL = Metric("lone_recall", "recall of the class that one client holds", True, True, True)
WORST_ACCURACY = Metric("worst_client_accuracy", "worst honest client's accuracy", True, True)
WORST_RMSE = Metric("worst_client_rmse", "worst honest client's RMSE")
LONE_ACCURACY = Metric(
    "lone_accuracy", "accuracy on the images of one client's kind", True, True, True
)

# These describe a whole run, so they are in result.json and not in rounds.csv.
TRUE_POSITIVE_RATE = Metric("true_positive_rate", "true positive rate", True, True)
FALSE_POSITIVE_RATE = Metric("false_positive_rate", "false positive rate", percent=True)
BACKDOOR_ROUNDS = Metric("backdoor_rounds", "rounds that the backdoor lasts")
SUCCESS_AT_STOP = Metric("attack_success_at_stop", "success as the attack stops", percent=True)
OF_A_WHOLE_RUN = TRUE_POSITIVE_RATE, FALSE_POSITIVE_RATE, SUCCESS_AT_STOP, BACKDOOR_ROUNDS
