"""An order of the rows that depends on their contents alone.

With rows in this order and stable sorts everywhere, no result depends on who replied first.
"""

from fedro_flwr.aggregators.source import Source


def canonical_groups(source: Source) -> list[list[int]]:
    """The rows sorted by their bytes, with identical rows in one group.

    Reading stops as soon as all rows are told apart, which is usually within the first window.
    """
    groups = [list(range(source.n))]
    for window in source.windows():
        refined = []
        for group in groups:
            by_bytes: dict[bytes, list[int]] = {}
            for i in group:
                by_bytes.setdefault(window[i].tobytes() if len(group) > 1 else b"", []).append(i)
            refined += [by_bytes[key] for key in sorted(by_bytes)]
        groups = refined
        if len(groups) == source.n:
            break
    return groups
