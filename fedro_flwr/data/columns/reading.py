"""What the parts of the reader share: the options, and what they have to tell or ask the user."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from fedro_flwr._util.words import show
from fedro_flwr.data.options import TableOptions
from fedro_flwr.errors import Ambiguous


class Answer(NamedTuple):
    meaning: str
    key: str
    value: Any  # The key's value. For a key that takes a list, the items to add.


@dataclass
class Reading:
    options: TableOptions
    trained: bool = False  # Whether the rows are for a trained model, which fixes the columns.
    decimal: str = "point"
    separator: str = ""
    notes: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # The first line of each row to predict for.
    _questions: dict[str, tuple[Answer, ...]] = field(default_factory=dict)

    def lists(self, key: str, column: object) -> bool:
        """Tell whether an option such as `keep` names this column."""
        return plain(column) in map(plain, getattr(self.options, key))

    def missing(self, column: object) -> set[str]:
        """Return the values that the user has declared to be gaps in this column."""
        return {plain(each).removeprefix(f"{plain(column)}:") for each in self.options.missing}

    def ask(self, problem: str, *answers: Answer) -> None:
        """Note a question and go on reading, so that one message can list all the questions."""
        self._questions[problem] = answers

    def settle(self) -> None:
        """Raise an error if any question has been asked."""
        lines = [
            f"{problem}. "
            + " ".join(f"{a.meaning}, add {self._as_shell_words([a])}." for a in answers)
            for problem, answers in self._questions.items()
        ]
        if len(lines) > 1:
            firsts = self._as_shell_words(answers[0] for answers in self._questions.values())
            lines.append(f"If the first answer is right each time, add: {firsts}")
        if lines:
            raise Ambiguous("the table can be read in more than one way", lines)

    def _as_shell_words(self, answers: Iterable[Answer]) -> str:
        """Write answers as words for a shell. A list keeps the items that the user gave already."""
        values: dict[str, Any] = {}
        for _, key, value in answers:
            given = values.get(key, getattr(self.options, key))
            values[key] = [*dict.fromkeys([*given, *value])] if isinstance(value, list) else value
        return shlex.join(f"data.{key}={_quoted(value)}" for key, value in values.items())


def plain(name: object) -> str:
    """Remove the differences in letter case and spacing from a name."""
    return " ".join(normalize("NFKC", str(name)).casefold().split())


def cell_at(cells: pd.Series, where: Any) -> str:
    """Describe the place and the content of the first cell that the mask `where` selects."""
    at = int(np.argmax(where))
    content = show(cells.iloc[at])[:40]
    return f"{cells.index.name} {cells.index[at]}: {content!r} in column {cells.name!r}"


def _quoted(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_quoted, value))}]"
    if not isinstance(value, str) or re.fullmatch(r"[A-Za-z_][\w:.-]*", value, re.ASCII):
        return show(value)
    return '"' + re.sub(r'"|\$\{', r"\\\g<0>", value) + '"'
