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
    value: Any  # for a key that takes a list, what to add to it


@dataclass
class Reading:
    options: TableOptions
    trained: bool = False  # whether a model has been, so that each column must stay what it was
    decimal: str = "point"
    separator: str = ""
    notes: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # Where each new row begins, even an empty one.
    _questions: dict[str, tuple[Answer, ...]] = field(default_factory=dict)

    def lists(self, key: str, column: object) -> bool:
        """Whether an option such as `keep` names this column."""
        return plain(column) in map(plain, getattr(self.options, key))

    def missing(self, column: object) -> set[str]:
        """What the user has declared to be a gap there."""
        return {plain(each).removeprefix(f"{plain(column)}:") for each in self.options.missing}

    def ask(self, problem: str, *answers: Answer) -> None:
        """The reader goes on, so that one message can list all that is in doubt."""
        self._questions[problem] = answers

    def settle(self) -> None:
        """Stop if anything has been asked."""
        lines = [
            f"{problem}. " + " ".join(f"{a.meaning}, add {self._typed([a])}." for a in answers)
            for problem, answers in self._questions.items()
        ]
        if len(lines) > 1:
            firsts = self._typed(answers[0] for answers in self._questions.values())
            lines.append(f"If the first answer is right each time, add: {firsts}")
        if lines:
            raise Ambiguous("the table can be read in more than one way", lines)

    def _typed(self, answers: Iterable[Answer]) -> str:
        """As words for a shell. A list keeps what the user has given already."""
        values: dict[str, Any] = {}
        for _, key, value in answers:
            given = values.get(key, getattr(self.options, key))
            values[key] = [*dict.fromkeys([*given, *value])] if isinstance(value, list) else value
        return shlex.join(f"data.{key}={_quoted(value)}" for key, value in values.items())


def plain(name: object) -> str:
    """Without what people vary at will: letter case and spacing."""
    return " ".join(normalize("NFKC", str(name)).casefold().split())


def cell_at(cells: pd.Series, where: Any) -> str:
    """The place and the content of the first cell `where` this is true."""
    at = int(np.argmax(where))
    content = show(cells.iloc[at])[:40]
    return f"{cells.index.name} {cells.index[at]}: {content!r} in column {cells.name!r}"


def _quoted(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_quoted, value))}]"
    if not isinstance(value, str) or re.fullmatch(r"[A-Za-z_][\w:.-]*", value, re.ASCII):
        return show(value)
    return '"' + re.sub(r'"|\$\{', r"\\\g<0>", value) + '"'
