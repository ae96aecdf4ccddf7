from typing import Any


def label_flip(labels: Any, *, classes: int) -> Any:
    """The labels, an array or a tensor, that attackers train on: the classes in reverse order."""
    return classes - 1 - labels
