import logging
from contextlib import suppress

import pytest

from tests.strategies.federation import APIS

with suppress(ImportError):  # newer Flowers stamp each instruction with the running task's ids
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1


@pytest.fixture(params=APIS)
def api(request):
    return APIS[request.param]


@pytest.fixture
def lines(caplog):
    """A function that gives what the strategies themselves have logged."""
    caplog.set_level(logging.INFO, "flwr")
    return lambda: [r.getMessage() for r in caplog.records if "/flwr/" not in r.pathname]
