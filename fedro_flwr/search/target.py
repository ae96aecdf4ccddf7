"""The experiment under attack, and the runs that are made of it."""

import re
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, TypeAlias

from fedro_flwr.attacks.registry import ATTACKS, make_attack
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import NO_ATTACK, Part, Settings
from fedro_flwr.settings.keys import keys
from fedro_flwr.simulation.checks import checked
from fedro_flwr.simulation.parts import needs_of

Keys: TypeAlias = dict[str, Any]
"""An attack as it would be typed: `attack`, its options, and keys such as `attack_start`."""

CALM: Keys = {"attack": NO_ATTACK.name}
_TIMING = "attack_start", "attack_stop", "attack_period"
_USUAL = {name: key.default for name, key in keys(Settings).items() if name.startswith("attack_")}


@dataclass(frozen=True)
class Target:
    typed: Settings  # The settings before the keys that the user's attack leaves idle were reset.
    settings: Settings

    @staticmethod
    def of(typed: Settings) -> "Target":
        if not typed.f:
            raise UsageError("the red team needs attackers: set f to 1 or more")
        every = ceil(typed.rounds / 2)
        execution = replace(typed.execution, engine="local", eval_every=every, log=None)
        # The oracle must go without the same examples as the rule.
        calm = checked(replace(typed, attack=NO_ATTACK))
        typed = replace(typed, hold_out=needs_of(calm).held_out, execution=execution)
        settings = checked(typed)
        if needs_of(settings).held_out and not settings.hold_out:
            raise UsageError(
                f"attack={typed.attack.name} uses the server's examples, and this rule holds none; "
                "add hold_out=true"
            )
        return Target(typed, settings)

    def under(self, attack: Keys, seed: int) -> Settings:
        """A run's settings. The digests of the user's code stay those from the search's start."""
        name, given = attack["attack"], self.typed.attack
        part = given if given.custom and given.name == name else Part(name, options_of(attack))
        plain = {key: attack.get(key, default) for key, default in _USUAL.items()}
        settings = checked(replace(self.typed, attack=part, seed=seed, **plain))
        return replace(
            settings, code={k: self.settings.code.get(k, v) for k, v in settings.code.items()}
        )

    def oracle(self, attack: Keys, seed: int) -> Settings:
        """The oracle's run. All attacks that are on in the same rounds share one such run."""
        timing = {key: attack[key] for key in _TIMING if key in attack}
        weights: Any = "equal" if self.settings.weights == "equal" else "size"
        typed = replace(self.typed, strategy=Part("oracle"), pre=(), fhat=0, weights=weights)
        stand_in = CALM if attack == CALM else {"attack": "sign_flip", **timing}
        return Target(typed, self.settings).under(stand_in, seed)

    def named_attacks(self, has_classes: bool) -> list[Keys]:
        """The user's attack, all built-in ones that apply, and the gauntlet's variants of them."""
        s, noise = self.settings, self.typed.attack_noise
        given = {k: v for k, v in s.identity().items() if re.match(r"attack($|[._])", k)}
        named: list[Keys] = [{"attack": name} for name in ATTACKS if name != "composed"]
        timings = self.timings()
        named += [{"attack": "ascent", **timing} for timing in timings.values()]
        named += [{"attack": "blind_spot", **timings[each]} for each in ("on_and_off", "renamed")]
        named += [{"attack": "strike", **timings[each]} for each in ("once", "last")]
        wakes = (max(2, when) for when in (s.rounds // 10, s.rounds // 2, s.rounds))
        claim = {"attack_claim": 100.0} if s.weights == "declared" else {}
        named += [{"attack": "sleeper", "attack.wake": each, **claim} for each in wakes]
        found = [given, *(each | {"attack_noise": noise} for each in named)]
        if noise:  # Noise hides an attack from some rules, and blunts it against others.
            found += [
                {"attack": name} for name in ("ascent", "blind_spot", "ipm", "opt_ipm", "shrink")
            ]

        def applies(attack: Keys) -> bool:
            code = make_attack(attack["attack"])
            lacking = code.needs_classes and not has_classes
            return not lacking and (s.hold_out or not code.needs_validation)

        ours = (each for each in found if each["attack"] not in ATTACKS or applies(each))
        distinct = {str(each): each for each in map(_without_defaults, ours) if each != CALM}
        return [*distinct.values()]

    def timings(self) -> dict[str, Keys]:
        rounds = self.settings.rounds
        tenth = ceil(rounds / 10)
        return {
            "throughout": {},
            "late": {"attack_start": rounds // 2 + 1},
            "at_the_end": {"attack_start": max(1, rounds - 2)},
            "once": dict.fromkeys(("attack_start", "attack_stop"), rounds // 2 + 1),
            "last": {"attack_start": rounds},
            "on_and_off": {"attack_period": tenth},
            "renamed": {"attack_rename": tenth},
        }


def options_of(attack: Keys) -> dict[str, Any]:
    return {key.removeprefix("attack."): value for key, value in attack.items() if "." in key}


def _without_defaults(attack: Keys) -> Keys:
    return {key: value for key, value in attack.items() if value != _USUAL.get(key, ...)}
