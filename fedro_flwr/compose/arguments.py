"""A command line as people type it, put into the form that Hydra needs."""

import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from fedro_flwr.compose.groups import GROUPS, KEYS, choice
from fedro_flwr.compose.origins import ORIGINS
from fedro_flwr.compose.own_yaml import OwnFiles
from fedro_flwr.errors import normalise, unknown

_SETTING = re.compile(r"([A-Za-z_][\w-]*)(\.[\w.-]+)?=(.*)", re.DOTALL)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TEXT_KEYS = ("out", "data.root", "report.note")
_COLUMN_KEYS = ("data.label", "data.client", "data.drop")  # in a name, price(usd) is no call
_FLAGS = {"-cd": "--config-dir", "-cp": "--config-path", "-cn": "--config-name"}


def translate(words: Sequence[str]) -> list[str]:
    flags, words = _config_flags(words)
    folders = [Path(flags[flag]) for flag in ("--config-path", "--config-dir") if flag in flags]
    lenient = bool(folders) or any(re.match(r"\+*hydra\.searchpath", word) for word in words)
    typed = {normalise(m[1]) for word in words if (m := _SETTING.fullmatch(word)) and not m[2]}
    ORIGINS.clear()
    ORIGINS.typed.update(normalise(word.lstrip("+").partition("=")[0]) for word in words)
    own = OwnFiles(folders, typed, lenient)
    if name := own.main_config(flags.get("--config-name")):
        flags["--config-name"] = name
        if folder := flags.pop("--config-path", None):  # which would hide our own configs
            flags.setdefault("--config-dir", folder)
    words = sorted(words, key=lambda word: word not in ("-m", "--multirun"))  # first, for Hydra
    return [*(f"{flag}={value}" for flag, value in flags.items()), *(tidy(w, own) for w in words)]


def tidy(word: str, own: OwnFiles) -> str:
    """One `key=value`. Letter case, `-` for `_`, and quotes around text do not matter."""
    if not (match := _SETTING.fullmatch(word)):
        return word
    head, option, value = normalise(match[1]), (match[2] or "").replace("-", "_"), match[3]
    if head == "hydra":
        return word
    if head not in KEYS:
        raise unknown("key", match[1], KEYS)
    if head == "partition" and option:  # a plain key can have no options of its own
        head = "partition_options"
    is_null = value == "null" and (option or head not in GROUPS)  # a group has no such choice
    if not is_null and not re.fullmatch(rf"({_QUOTED})(,({_QUOTED}))*", value):
        if head + option in _TEXT_KEYS or (option and _is_prose(value, head + option)):
            value = quoted(value)
        elif head in GROUPS and not option and not re.match(r"\w+\(|\$\{|\[", value):
            names = (_choice(head, name.strip("'\" "), own) for name in value.split(","))
            value = ",".join(map(quoted, names))  # or Hydra would take nan for a number
    # A part's options are checked later, against what it takes, so they need no "+".
    return f"{'++' * bool(option)}{head}{option}={value}"


def _choice(group: str, name: str, own: OwnFiles) -> str:
    found = own.experiment(name) if group == "experiment" else None
    return found or choice(group, name, own.lenient)


def _config_flags(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Hydra's flags that say where configs are, and the other words."""
    flags, others, rest = {}, [], iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if (flag := _FLAGS.get(flag, flag)) in _FLAGS.values():
            flags[flag] = value if equals else next(rest, "")
        else:
            others.append(word)
    return flags, others


def _is_prose(value: str, key: str) -> bool:
    """Whether Hydra's grammar has no place for it, though it is no list or call with a slip."""
    try:
        OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return key in _COLUMN_KEYS or not re.match(r"\w+\(|[\[{]", value)
    return False


def quoted(text: str) -> str:
    unclosed = re.sub(r"\$\{(?!.*\})", r"\\${", text)  # so it cannot be an interpolation
    return QuotedString(unclosed, Quote.single).with_quotes()
