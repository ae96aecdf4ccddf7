"""Numbers and other people's text, made fit to show."""

import unicodedata
from collections.abc import Sequence
from typing import Any


def count(amount: float, noun: str) -> str:
    return f"{amount:,.10g} {noun}{'' if amount == 1 else 's'}"


def listed(names: Sequence[str], most: int = 12, longest: int = 60) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:longest] for name in names[:most]) + rest


def show(value: Any) -> str:
    """A value as it would be typed. Different numbers never look alike."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, list | tuple):
        return f"[{','.join(map(show, value))}]"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def duration(seconds: float) -> str:
    """A duration to about two digits, which is all that an estimate has."""
    for unit, size, limit in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 48)):
        if (amount := seconds / size) < limit:
            digits = int(unit == "h" and amount < 10)
            return f"{max(amount, 1):.{digits}f} {unit}"
    return f"{seconds / 86400:.0f} days"


def printable(text: str) -> str:
    """One line, with nothing that could steer a terminal or reorder the text around it."""
    line = " ".join(text.split())
    return "".join("?" if unicodedata.category(c).startswith("C") else c for c in line)


def escape(text: str) -> str:
    """Spell out line breaks and control characters, so that text cannot forge a line of a log."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shorten(text: str, most: int) -> str:
    """Cut out the middle of a long text, since a traceback has its cause at the bottom."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"
