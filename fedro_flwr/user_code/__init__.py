"""Whether the user's code has changed since a result was stored.

`digests` tells. It follows an object that was passed from Python through memory, since a notebook
has no file. It follows a module through its source, which no run can alter.
"""

from fedro_flwr.user_code import sources
from fedro_flwr.user_code.objects import UserObject
from fedro_flwr.user_code.sources import forget

__all__ = ["UserObject", "digests", "forget"]


def digests(name: str, instance: UserObject | None = None) -> dict[str, str]:
    """The digests of the code behind an import path, or behind the object that has this name.

    The path must have been imported. Each key is the name by which the user knows that code.
    """
    if instance is None:
        return {name: sources.digest(name)}
    return {name: instance.digest} | {each: sources.digest(f"{each}:") for each in instance.modules}
