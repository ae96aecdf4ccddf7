"""Whether the user's code has changed since a result was stored.

`digests` is the one answer. It follows an object that Python handed over through memory, since a
notebook has no file, and it follows a module through its source, which no run can alter.
"""

from fedro_flwr.user_code import sources
from fedro_flwr.user_code.objects import UserObject
from fedro_flwr.user_code.sources import forget

__all__ = ["UserObject", "digests", "forget"]


def digests(name: str, instance: UserObject | None = None) -> dict[str, str]:
    """For an import path that has been imported, or for the object that has this name.

    Each is under the name by which the user knows that code.
    """
    if instance is None:
        return {name: sources.digest(name)}
    return {name: instance.digest} | {each: sources.digest(f"{each}:") for each in instance.modules}
