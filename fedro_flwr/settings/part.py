"""A key that names a piece of code, with that code's options."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

from fedro_flwr._util.signatures import named_parameters, takes_any_keyword
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.user_code import UserObject, digests

TARGET = "_target_"


@dataclass(frozen=True)
class Part:
    """A rule, attack, data set or model: one of ours by name, or a user's by import path."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)  # The options that are not defaults.
    instance: UserObject | None = None  # The object or the data, if they were passed from Python.

    @property
    def custom(self) -> bool:
        return "." in self.name

    def resolve(self) -> Any:
        """The user's object, or a built-in part's name. An instance is copied, as runs alter it."""
        if self.instance and self.custom:
            return deepcopy(self.instance.value)
        try:
            return resolve_name(self.name) if self.custom else self.name
        except Exception as error:  # Importing runs the user's module, which may raise anything.
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise UsageError(f"cannot import {self.name!r}: {cause}") from error

    def builder(self, group: str, ours: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
        """The function or class that this part names."""
        if not self.custom and self.name not in ours:
            raise unknown(group, self.name, ours)
        if not callable(builder := self.resolve() if self.custom else ours[self.name]):
            raise UsageError(f"{group} must be a function or a class: {self.name} is not")
        return builder

    def arguments(self) -> dict[str, Any]:
        """The options, with any `_target_` among them built, as Hydra would."""
        return {key: _instantiate(value) for key, value in self.options.items()}

    def targets(self) -> list[str]:
        """The import paths of all the user's code that this part names."""
        own = [self.name] if self.custom and not self.instance else []
        return [*own, *targets_in(self.options)]

    def code(self) -> dict[str, str]:
        """Digests of all the user's code that this part may run."""
        found = digests(self.name, self.instance) if self.custom and self.instance else {}
        for target in self.targets():
            Part(target).resolve()
            found |= digests(target)
        return found

    def checked(self, group: str, builder: Any, supplied: tuple[str, ...] = ()) -> "Part":
        """Refuse options that `builder` does not take. We pass it those in `supplied` ourselves."""
        parameters = named_parameters(builder)
        if not takes_any_keyword(builder):
            known = [f"{group}.{key}" for key in parameters if self.custom or key not in supplied]
            if strangers := {f"{group}.{key}" for key in self.options} - set(known):
                raise unknown(
                    "key", min(strangers), [*known, "data.root"] if group == "data" else known
                )
        return self.without_defaults({key: each.default for key, each in parameters.items()})

    def without_defaults(self, defaults: Mapping[str, Any]) -> "Part":
        """Drop the options that are defaults, and write 2.0 as 2, so one part has one name."""
        if self.custom:  # The defaults of a user's part may change, so all its options stay.
            return self
        changed = {k: v for k, v in self.options.items() if v != defaults.get(k, ...)}
        whole = {k: int(v) for k, v in changed.items() if isinstance(v, float) and v.is_integer()}
        return replace(self, options=changed | whole)


def _instantiate(value: Any) -> Any:
    if isinstance(value, list):
        return [_instantiate(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    built = {key: _instantiate(item) for key, item in value.items()}
    return Part(built.pop(TARGET)).resolve()(**built) if TARGET in built else built


def targets_in(value: Any) -> Iterator[str]:
    """The import paths of every `_target_` in an option, however deep."""
    if isinstance(value, Mapping):
        yield from [str(value[TARGET])] if TARGET in value else []
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from targets_in(item)
