"""Stored runs -> one DataFrame -> tables and figures. docs/reports.md shows them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fedro_flwr.errors import UsageError
from fedro_flwr.store.deployment import is_deployment

__all__ = ["report"]

# The package fedro-flwr-server can report only on a deployment, and only with its extra.
HAS_LAB = find_spec("fedro_flwr.settings") is not None
_EXTRA = "pandas", "pydantic", "jinja2", "rich"


def report(folder: Path | str, **options: Any) -> Path:
    """Write the tables, figures and page for a folder, and print the tables.

    It works while the sweep or the server is still running.

    Args:
        folder: The folder of a run, of a sweep, or of a strategy.
        **options: `rows`, `columns`, `order` and `metric` (lists), `names` (a dict), `plus_minus`,
            `width`, `paper` and `note`. Those left out come from the sweep. A strategy's folder
            takes none.

    Returns:
        The path of report.html.

    Examples:
        >>> from fedro_flwr import lab
        >>> _ = lab.run(rounds=1, out="first")  # doctest: +ELLIPSIS
        cwtm...
        >>> report("first", metric="loss").name  # doctest: +ELLIPSIS
        <BLANKLINE>
        first...
        'report.html'
    """
    with _collecting_seldom():
        # The imports are here because pandas and matplotlib are slow to load.
        if is_deployment(Path(folder)):
            if not all(map(find_spec, _EXTRA)):
                raise UsageError(
                    "a report needs the extra fedro-flwr-server[report]; in a clone: "
                    "pip install './packaging/server[report]'"
                )
            from fedro_flwr.reporting.deployment import build as deployment

            if options:
                raise UsageError(f"a deployment's report has no options; leave out {min(options)}=")
            return deployment.build(Path(folder))
        if not HAS_LAB:
            raise UsageError(
                f"{folder} is not a strategy's folder; a report on a run or a sweep needs the "
                "full package, fedro-flwr, in place of fedro-flwr-server"
            )
        from fedro_flwr.reporting.build import build

        return build(Path(folder), options)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """At its usual pace, the garbage collector would take a quarter of a report's time."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
