import logging
import tempfile
from contextlib import suppress

import pytest

from fedro_flwr.strategies import roster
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
    return lambda: [r.getMessage() for r in caplog.records if r.name == "flwr.fedro"]


class Clock:
    """Time that passes only while the server sleeps. `events` maps seconds to what happens then."""

    def __init__(self):
        self.now, self.events = 0.0, {}

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        for due in [due for due in self.events if due <= self.now]:
            self.events.pop(due)()


@pytest.fixture(autouse=True)
def clock(monkeypatch, tmp_path):
    clock = Clock()
    monkeypatch.setattr(roster, "time", clock)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # where a stopped run leaves its model
    return clock
