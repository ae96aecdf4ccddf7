"""The only private names of Ray's that we touch. Check them whenever Ray is upgraded."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ray._private import ray_constants, worker


def on_loopback() -> AbstractContextManager[None]:
    """Keep Ray on loopback. It turns its variables into constants on import, so those are set."""
    constants = {
        "ENABLE_RAY_CLUSTER": False,
        # Under `uv run`, Ray would copy the working directory.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,
    }
    return changed(vars(ray_constants), constants)


def quiet() -> AbstractContextManager[None]:
    """Even without log_to_driver, Ray prints a paragraph for each actor that dies."""
    return changed(vars(worker), {"_worker_logs_enabled": False})


def no_stack_dumps() -> AbstractContextManager[None]:
    """Ray's native handler of signals takes SIGTERM for a crash."""
    return changed(vars(ray_constants), {"RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True})


@contextmanager
def changed(variables: MutableMapping[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    before = {name: variables[name] for name in values if name in variables}
    variables.update(values)
    try:
        yield
    finally:
        for name in values:
            del variables[name]
        variables.update(before)
