"""A command line as people type it, put into the form that Hydra needs."""

import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from fedro_flwr.compose.groups import GROUPS, KEYS, choice, key_of, spelling
from fedro_flwr.compose.own_yaml import OwnFiles
from fedro_flwr.compose.replay import is_saved_run
from fedro_flwr.errors import unknown
from fedro_flwr.store.layout import CONFIG

_SETTING = re.compile(r"([A-Za-z_][\w-]*(?:\.[\w.-]+)?)=(.*)", re.DOTALL)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TEXT_KEYS = re.compile(r"out|data\.root|report\.(note|rows|columns|names|order|metric)")
# These keys name a table's columns or values, where `price(usd)` is text and not a call.
_COLUMN_KEYS = re.compile(r"data\.(label|client|group|drop|keep|categories|merge|missing|sheet)")
_FLAGS = {"-cd": "--config-dir", "-cp": "--config-path", "-cn": "--config-name"}


def translate(words: Sequence[str]) -> list[str]:
    """The command line as Hydra needs it, with a stand-in for each file of the user's."""
    flags, words = _config_flags(words)
    folders = [Path(flags[flag]) for flag in ("--config-path", "--config-dir") if flag in flags]
    own = OwnFiles(folders, {spelling(key_of(word)) for word in words if "=" in word})
    if name := own.main_config(flags.get("--config-name")):
        flags["--config-name"] = name
        # Hydra's --config-path would hide our own configs, and --config-dir does not.
        if folder := flags.pop("--config-path", None):
            flags.setdefault("--config-dir", folder)
    # Hydra must not search a stored run's folder, because a config in it could choose code.
    if "--config-dir" in flags and is_saved_run(Path(flags["--config-dir"], CONFIG)):
        del flags["--config-dir"]
    # Hydra does not accept -m between two keys, so the flag goes first.
    words = sorted(words, key=lambda word: word not in ("-m", "--multirun"))
    return [*(f"{flag}={value}" for flag, value in flags.items()), *(tidy(w, own) for w in words)]


def tidy(word: str, own: OwnFiles) -> str:
    """Rewrite a `key=value` for Hydra. Letter case, `-` for `_`, and quotes do not matter."""
    if not (match := _SETTING.fullmatch(word)):
        return word
    key, value = spelling(match[1]), match[2]
    # Only the choice `data=PATH` brings the defaults for a user's own data.
    key = "data" if key == "data._target_" and "." in value else key
    head, _, option = key.partition(".")
    if head == "hydra":
        return word
    if head not in KEYS:
        raise unknown("key", match[1].partition(".")[0], KEYS)
    is_null = value == "null" and key not in GROUPS  # A group cannot be null.
    if not is_null and not re.fullmatch(rf"({_QUOTED})(,({_QUOTED}))*", value):
        if _TEXT_KEYS.fullmatch(key) or (option and _is_prose(value, key)):
            value = _quoted(value)
        elif key in GROUPS and not re.match(r"\w+\(|\$\{|\[", value):
            names = (_choice(key, name.strip("'\" "), own) for name in value.split(","))
            # Without quotes, Hydra would read the attack `nan` as a number.
            value = ",".join(map(_quoted, names))
    # A part's options are checked later, against what it takes, so they need no "+".
    return f"++{key}={value}" if option else f"{key}={value}"


def _choice(group: str, name: str, own: OwnFiles) -> str:
    found = own.experiment(name) if group == "experiment" else None
    return found or choice(group, name)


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
    """Whether a value is text that Hydra cannot parse, and not a mistyped list or call."""
    try:
        OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return bool(_COLUMN_KEYS.fullmatch(key)) or not re.match(r"\w+\(|[\[{]", value)
    return False


def _quoted(text: str) -> str:
    # A `${` that is never closed cannot be an interpolation, so it is escaped.
    unclosed = re.sub(r"\$\{(?!.*\})", r"\\${", text)
    return QuotedString(unclosed, Quote.single).with_quotes()
