"""Where the keys came from. A composed config no longer shows it, and some warnings turn on it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedro_flwr.aggregators import make_rule
from fedro_flwr.settings import Part, Settings


@dataclass
class Origins:
    typed: set[str] = field(default_factory=set)  # keys on the command line
    written: set[str] = field(default_factory=set)  # keys in the user's files
    hidden: dict[str, Path] = field(default_factory=dict)  # files named like our experiments
    replayed: dict[Path, dict[str, Any]] = field(default_factory=dict)  # saved runs' configs

    def clear(self) -> None:
        for each in vars(self).values():
            each.clear()

    def given(self, *keys: str) -> bool:
        return not (self.typed | self.written).isdisjoint(keys)

    def warnings(self, s: Settings) -> list[str]:
        warnings = [
            f"experiment={name} is the built-in one; for your file, say experiment={file}"
            for name, file in self.hidden.items()
        ]
        for file, saved in self.replayed.items():
            warnings += [
                f"the code of {target} has changed since {file} was saved, so results may differ"
                for target, digest in (saved.get("code") or {}).items()
                if s.code.get(target, digest) != digest
            ]
            rule = Part(str(saved["settings"].get("strategy")))
            kept = "strategy" not in self.typed and s.strategy.name.startswith(rule.name)
            if "pre" in self.typed and kept and not rule.custom and make_rule(rule.name).pre:
                warnings.append(
                    f"the steps of {rule.name} are part of the saved strategy's name, so pre "
                    "removes none of them; set strategy= as well"
                )
        return warnings


ORIGINS = Origins()
"""Of the latest command line. Hydra stands between its reading and a sweep's cells."""
