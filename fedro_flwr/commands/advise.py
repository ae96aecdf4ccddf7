"""The command line of `python -m fedro_flwr.advise`."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fedro_flwr.commands.advice_text import describe
from fedro_flwr.commands.exits import exit_status
from fedro_flwr.errors import UsageError, normalise, unknown
from fedro_flwr.theory.advice import RULES, advise

HELP = f"""\
Which fhat and which rule to use, and what a wrong guess costs.

usage: python -m fedro_flwr.advise n=100 f=10 [key=value ...]

  n           the number of clients
  f           how many are Byzantine: a number, or a range such as 5..10
  sample      how many clients each round draws, if not all
  rounds      with sample: how many rounds there are
  confidence  with sample: the chance that fhat covers every round (0.99)
  rules       the rules to compare ({",".join(RULES)})
  plot        a file to draw the trade-off in, such as advice.png"""


def _counts(text: str) -> int | range:
    if ends := re.fullmatch(r"(\d+)(?:\.\.|-|:)(\d+)", text):
        return range(int(ends[1]), int(ends[2]) + 1)
    return int(text)


_KEYS: dict[str, tuple[Callable[[str], Any], str]] = {
    "n": (int, "a whole number"),
    "f": (_counts, "a whole number, or a range such as 5..10"),
    "sample": (int, "a whole number"),
    "rounds": (int, "a whole number"),
    "confidence": (float, "a probability such as 0.99"),
    "rules": (lambda text: text.strip("[]").split(","), "names with commas between them"),
    "plot": (lambda text: Path(text).expanduser(), "a file name"),
}


def main(words: Sequence[str]) -> int:
    """Print the advice, and return the exit status."""
    if not words or {"-h", "--help"} & set(words):
        print(HELP)
        return 0 if words else 2
    return exit_status(lambda: _advise(**_parse(words)))


def _advise(plot: Path | None = None, **options: Any) -> None:
    advice = advise(**options)
    text = describe(advice)
    if plot is not None:
        from fedro_flwr.reporting.advice_figure import save  # matplotlib is slow to load.

        save(advice, plot)
        text = f"Wrote {plot}\n\n{text}"
    print(text)


def _parse(words: Sequence[str]) -> dict[str, Any]:
    options = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals:
            raise UsageError(f"expected key=value, such as n=100, not {word!r}")
        if (key := normalise(name)) == "fhat":
            raise UsageError("fhat is what this command chooses; give f, the number you expect")
        if key not in _KEYS:
            raise unknown("key", name, _KEYS)
        if key in options:
            raise UsageError(f"{key} is given twice")
        convert, kind = _KEYS[key]
        try:
            options[key] = convert(text)
        except ValueError:
            raise UsageError(f"{key} must be {kind}, not {text!r}") from None
    if missing := [key for key in ("n", "f") if key not in options]:
        raise UsageError(f"give {' and '.join(missing)}, as in: n=100 f=10")
    return options
