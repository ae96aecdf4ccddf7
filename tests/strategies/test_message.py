"""What only the Message API has: named arrays, named records and error replies."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from fedro_flwr.strategies.message import CWTM, Robust
from tests.strategies.federation import Grid, model, near_one


@pytest.fixture(params=["FedRo", "Robust"])
def make(request):
    if request.param == "FedRo":
        return CWTM
    return lambda fhat, missing="honest", **kw: Robust(FedAvg(**kw), "cwtm", fhat, missing=missing)


def arrays(**values):
    return ArrayRecord({name: Array(np.float32([value])) for name, value in values.items()})


def instructions(strategy, n):
    return strategy.configure_train(1, arrays(a=0, b=0), ConfigRecord(), Grid([None] * n))


def test_arrays_go_by_name_and_records_may_have_any(make):
    good = arrays(a=1, b=2)
    contents = [
        {"arrays": arrays(b=2, a=1)},
        {"mine": good, "one": MetricRecord({"x": 1}), "two": MetricRecord({"y": 1})},
        {"arrays": good, "other": arrays(a=9), "text": ConfigRecord({"x": "y"})},
        {"arrays": arrays(a=1, c=2)},
        {"first": good, "second": good},
        {"arrays": MetricRecord({"a": 1})},
        {},
    ]
    strategy = make(0)
    pairs = zip(contents, instructions(strategy, 7), strict=True)
    replies = (Message(RecordDict(content), reply_to=message) for content, message in pairs)
    new, metrics = strategy.aggregate_train(1, replies)
    assert [(k, x.numpy().tolist(), x.dtype, x.shape) for k, x in new.items()] == [
        ("a", [1], "float32", (1,)),
        ("b", [2], "float32", (1,)),
    ]
    assert (metrics["fedro_used"], metrics["fedro_rejected"]) == (3, 4)


def test_repeated_errors_use_up_one_place_in_the_budget(make):
    strategy = make(2, missing="byzantine")
    first, *rest = instructions(strategy, 5)
    replies = [Message(Error(1), reply_to=first)] * 2
    replies += [Message(RecordDict({"arrays": arrays(a=1, b=2)}), reply_to=m) for m in rest]
    _, metrics = strategy.aggregate_train(1, replies)
    assert (metrics["fedro_missing"], metrics["fedro_fhat"]) == (1, 1)


def test_the_server_waits_for_enough_nodes_and_says_so(make, caplog, monkeypatch):
    grid = Grid([None] * 2)
    monkeypatch.setattr(
        "time.sleep",
        lambda seconds: grid.nodes.update(dict.fromkeys(range(11))),
    )
    caplog.set_level("INFO", "flwr")
    assert len(make(5).configure_train(1, arrays(a=0), ConfigRecord(), grid)) == 11
    assert "waiting for 11 clients, 2 connected" in caplog.text


def test_skipped_evaluation_is_silent(make, lines):
    grid = Grid([lambda w: near_one(1)[0]] * 3)
    strategy = make(1, fraction_evaluate=0.0, min_evaluate_nodes=0)
    result = strategy.start(grid, ArrayRecord(model()), num_rounds=1)
    assert not result.evaluate_metrics_clientapp
    assert not any("evaluation" in line for line in lines())


def test_an_overridden_start_draws_a_warning(lines):
    class Looping(FedAvg):
        def start(self, *args, **kwargs):
            return super().start(*args, **kwargs)

    Robust(Looping(), "cwtm", 1)
    assert lines() == ["Robust runs Flower's own loop, not Looping.start"]
