"""The values of a category: which spellings are one value, and the order of the values."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedro_flwr._util.words import listed
from fedro_flwr.data.columns.column import FEW, read_column, renamed
from fedro_flwr.data.columns.reading import Answer, Reading, cell_at, plain

# These patterns match punctuation without meaning. The signs in 2.51, A- and <5 do not match.
_WORD_JOINERS = re.compile(r"_|(?<=[^\W\d])-(?=\w)")
_MEANINGLESS = re.compile(
    r"""[!?*()'’"]|[.,;:](?!\d)|(?<=[^\W\d])[.,;: ](?=\d)|(?<![\d.,])0+(?=\d+(?![\d.,]))"""
)
_TRUTH = {"true": "yes", "1": "yes", "false": "no", "0": "no"}


def read_names(cells: pd.Series, reading: Reading, known: Sequence[str] = ()) -> pd.Series:
    """Read the cells as a category, even if they look like numbers."""
    return one_spelling(read_column(cells, reading, "category").values, reading, known)


def one_spelling(text: pd.Series, reading: Reading, known: Sequence[str] = ()) -> pd.Series:
    """Give each value its commonest spelling, or the spelling that a model has `known`."""
    counts = text.value_counts(sort=False).sort_values(ascending=False, kind="stable")
    names, options = [*dict.fromkeys([*known, *counts.index[counts > 0]])], reading.options
    bare = {name: _bare(name) for name in names}
    if plain(text.name) == plain(options.client):  # A misspelt client would get a vote.
        bare = {name: re.sub(r"(?<=\D) ", "", each) for name, each in bare.items()}
    first: dict[str, str] = {}
    same = {k: first.setdefault(v if options.match_case else plain(v), k) for k, v in bare.items()}
    if options.match_case is None and not known:
        for name in [name for name in names if bare[name] != bare[same[name]]][:1]:
            reading.ask(
                f"{cell_at(text, text == name)} differs from {same[name]!r} only in case",
                Answer("If they are one value", "match_case", False),
                Answer("If they are two", "match_case", True),
            )

    long = _long_forms([*first.values()]) if len(first) <= FEW else {}
    if reading.lists("merge", text.name):
        long = dict(pair[::-1] if pair[0] in known else pair for pair in long.items())
        same = {name: long.get(value, value) for name, value in same.items()}
    elif long and not reading.lists("keep", text.name):
        forms = listed([f"{short!r} for {value!r}" for short, value in long.items()])
        reading.ask(
            f"column {text.name!r} may have short forms: {forms}",
            Answer("If so", "merge", [text.name]),
            Answer("If not", "keep", [text.name]),
        )
    if merged := [f"{name!r} for {value!r}" for name, value in same.items() if name != value]:
        reading.notes.append(f"In {text.name!r}, took {listed(merged, 5)}.")
    return renamed(text, text.cat.codes.to_numpy(), [*map(same.get, text.cat.categories), None])


def in_order(text: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each cell's index (-1 for a gap) into the names, and the names in natural order."""
    names = sorted(
        text.dropna().unique(),
        key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(20), plain(name)), name),
    )
    return text.cat.set_categories(names).cat.codes.to_numpy(int), tuple(names)


def _bare(name: str) -> str:
    """Remove a name's punctuation, and write any whole number in it in one way."""
    spaced = _WORD_JOINERS.sub(" ", re.sub(r"^(\d+)\.0+$", r"\1", name))
    return " ".join(_MEANINGLESS.sub("", spaced).split()) or name


def _long_forms(names: list[str]) -> dict[str, str]:
    """Map each single letter to the one word that begins with it, and truth values to yes or no."""
    spelt = {plain(name).rstrip("."): name for name in names}
    words = [name for name in spelt if name.isalpha() and (len(name) > 2 or name == "no")]
    words = [word for word in words if word.strip("ivx")]  # A Roman numeral is not a word.
    found = {}
    for short in spelt:
        if len(short) == 1 and len(longer := [word for word in words if word[0] == short]) == 1:
            found[short] = longer[0]
    # A letter without a word shows that the letters are grades, such as A, B and C.
    if any(len(name) == 1 and name.isalpha() and name not in found for name in spelt):
        found = {short: word for short, word in found.items() if word in ("yes", "no")}
    if {"yes", "no"} <= spelt.keys() and not any(name.isdigit() for name in spelt.keys() - _TRUTH):
        found = {short: _TRUTH.get(word, word) for short, word in found.items()}
        found |= {name: word for name, word in _TRUTH.items() if name in spelt}
    return {spelt[short]: spelt[word] for short, word in found.items()}
