"""What a rule and an attack ask of a task."""

from typing import Literal, NamedTuple


class Needs(NamedTuple):
    # Whether the server has examples, and how they are drawn. Clients also keep `shared` examples.
    validation: Literal["none", "shared", "uniform", "by_class"] = "none"
    classes: bool = False  # Whether the examples must have labels.

    @property
    def held_out(self) -> bool:
        """Whether the clients go without the server's examples."""
        return self.validation in ("uniform", "by_class")
