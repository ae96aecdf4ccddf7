"""What a command is asked to do, beyond the experiment itself."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic.dataclasses import dataclass

from fedro_flwr.errors import UsageError, normalise, unknown
from fedro_flwr.settings.keys import CLOSED, AnySpelling, Positive, key


def _words(value: Any) -> Any:
    """Read `a,b` and `[a, b]` as the same list."""
    words = value.strip("[]").split(",") if isinstance(value, str) else value
    return [str(word).strip() for word in words] if isinstance(words, list | tuple) else value


def _names(value: Any) -> Any:
    """Read a list of settings. Letter case matters only in the name of a part's option."""
    if not isinstance(words := _words(value), list):
        return value
    return [name if "." in name else normalise(name) for name in words if name]


def _pairs(value: Any) -> Any:
    """Read `mine.rule:Ours,mean:FedAvg` as a dict."""
    if not isinstance(words := _words(value), list) or not all(":" in word for word in words):
        return value
    return {part.strip(): name.strip() for part, _, name in (word.partition(":") for word in words)}


def _many(value: Any) -> Any:
    return value if isinstance(value, list | tuple | None) else [value]


_Steps = Annotated[tuple[Annotated[Positive, Field(le=1e30)], ...] | None, BeforeValidator(_many)]
_Text = Annotated[str, BeforeValidator(str)]
_Names = Annotated[tuple[str, ...] | None, BeforeValidator(_names)]
_Shown = Annotated[str, Field(min_length=1)]
_Metrics = Annotated[tuple[_Shown, ...], Field(min_length=1), BeforeValidator(_words)]
_Width = Annotated[
    float, Field(ge=3, le=7), BeforeValidator(lambda x: 3.25 if x == "column" else x)
]
_A_LIST = "a list of settings, such as f,alpha"


@dataclass(frozen=True, config=CLOSED)
class Command:
    out: _Text | None = key(
        None,
        "The folder for the results. If unset, a run uses `runs/NAME`, with a name made from its "
        "settings, and a sweep uses `sweeps/EXPERIMENT`",
    )
    dry_run: bool = key(False, "Only list the work, and estimate its time and memory")
    tune: _Steps = key(
        None,
        "The step sizes that a sweep tries for each cell, in short trials. Only the best one runs "
        "in full, in place of `lr`. If unset, nothing is tuned",
        values="a list of numbers above 0, such as 0.5,0.2,0.1,0.05",
    )
    allow_code: bool = key(
        False,
        "Let a stored run that is replayed with `experiment=` import and call the code that it "
        "names. Say this only of a run that you trust",
    )
    overwrite: bool = key(
        False, "Discard the stored results of the requested runs, and start those runs afresh"
    )


@dataclass(frozen=True, config=CLOSED)
class ReportOptions:
    rows: _Names = key(
        None,
        "The settings that label the table's rows, outermost first. If unset, they are chosen "
        "from what was swept",
        values=_A_LIST,
    )
    columns: _Names = key(
        None,
        "The settings that label the table's columns. If unset, they are chosen from what was "
        "swept",
        values=_A_LIST,
    )
    names: Annotated[dict[str, _Shown] | None, BeforeValidator(_pairs)] = key(
        None,
        "The names to show for rules and attacks, in place of their own",
        values="a list such as mine.rule:Ours,mean:FedAvg",
    )
    order: Annotated[tuple[str, ...] | None, BeforeValidator(_words)] = key(
        None, "The rules and attacks to show first, in this order", values="a list of their names"
    )
    metric: _Metrics | None = key(
        None,
        "The metrics that the tables and figures show: numbers in result.json, or columns of "
        "rounds.csv. If unset, they are the task's main metric and any `attack_success`",
        values="a list such as accuracy,train_loss,error_ratio:mean",
    )
    plus_minus: Annotated[Literal["std", "ci"], AnySpelling] = key(
        "std",
        "What follows ± in a table: the standard deviation over seeds, or half the width of the "
        "mean's 95% confidence interval",
    )
    width: _Width | None = key(
        None,
        "A second width for every figure, which is saved as `NAME-narrow`",
        values="column, which is 3.25 inches, or a number of inches from 3 to 7",
    )
    paper: bool = key(False, "Whether to show the values of the paper's Table 3 beside the results")
    note: _Text | None = key(None, "A sentence to show under the tables")

    @property
    def axes(self) -> tuple[str, ...]:
        return (*(self.rows or ()), *(self.columns or ()))

    def check_axes(self, known: Collection[str], any_option: bool) -> None:
        """Refuse unknown or repeated axes. With `any_option`, every key such as attack.z passes."""
        for name in self.axes:
            if name not in known and not (any_option and "." in name):
                raise unknown("setting", name, known)
            if self.axes.count(name) > 1:
                raise UsageError(f"{name} is named twice in rows and columns")
