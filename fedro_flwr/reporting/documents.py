"""A report as Markdown, LaTeX and HTML. Whatever a template inserts is escaped for its format."""

import re
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fedro_flwr._util.words import printable
from fedro_flwr.reporting.names import displayed
from fedro_flwr.reporting.table import Table

# An underscore inside a word, and a bracket that opens no link, mean nothing to Markdown.
_MARKUP = re.compile(r"[\\`*<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|:(?=//)|^[-+]")


class Picture(NamedTuple):
    name: str
    caption: str
    png: bytes

    @property
    def base64(self) -> str:
        return b64encode(self.png).decode()

    @property
    def width(self) -> int:
        """The width on the page, which is two thirds of the width in the PNG's header."""
        return int.from_bytes(self.png[16:20]) * 2 // 3


@dataclass
class Document:
    title: str
    summary: list[str]
    problems: list[str]
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def render(self, template: str, **more: Any) -> str:
        # Jinja escapes HTML itself.
        escapes: dict[str, Callable[[str], str]] = {".md": _markdown, ".tex": _latex, ".html": str}
        escape = escapes[Path(template).suffix]
        environment = Environment(
            loader=FileSystemLoader(Path(__file__).with_name("templates")),
            autoescape=template.endswith(".html"),
            finalize=lambda x: x if hasattr(x, "__html__") else escape(printable(str(x))),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            variable_start_string="<<",  # LaTeX has its own use for braces.
            variable_end_string=">>",
        )
        environment.filters |= {"displayed": _displayed, "slug": _slug}
        if template.endswith(".tex"):
            from fedro_flwr.reporting import fitting  # A deployment's package lacks this module.

            environment.filters |= {"floats": fitting.floats, "broken": fitting.broken}
        return environment.get_template(template).render(vars(self) | more)


def _displayed(text: str, table: Table) -> str:
    return displayed(text) if table.names_parts else text


def _slug(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))


def _markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _latex(text: str) -> str:
    return str(_latex_encoder().unicode_to_latex(text))


@cache
def _latex_encoder() -> Any:
    """The import is here because a deployment's report does without pylatexenc."""
    from pylatexenc.latexencode import (
        RULE_REGEX,
        UnicodeToLatexConversionRule,
        UnicodeToLatexEncoder,
    )

    return UnicodeToLatexEncoder(
        conversion_rules=[
            UnicodeToLatexConversionRule(
                RULE_REGEX,
                [
                    # After a line break, LaTeX would read a bare bracket or star as an argument.
                    (re.compile(r"([][*])"), r"{\1}"),
                    (re.compile("([A-Za-z])\N{COMBINING CIRCUMFLEX ACCENT}"), r"$\\hat{\1}$"),
                    (re.compile(r"\|"), "$|$"),
                    (re.compile(r"(?<!\S)-(?=\d)"), "$-$"),
                    # As text, these symbols may come in a bitmap font, which publishers refuse.
                    (re.compile("↑"), r"$\\uparrow$"),
                    (re.compile("↓"), r"$\\downarrow$"),
                    (re.compile("†"), r"$\\dagger$"),
                ],
                replacement_latex_protection="none",
            ),
            "defaults",
        ],
        replacement_latex_protection="braces-after-macro",
        unknown_char_warning=False,
    )
