"""What only the Message API has: named arrays, named records and error replies."""

from inspect import signature

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.server.superlink.linkstate import utils as linkstate
from flwr.serverapp.strategy import FedAvg

from fedro_flwr.errors import TrainingStopped, UsageError
from fedro_flwr.strategies.message import CWTM, Robust
from tests.strategies.federation import DIES, FAILS, Grid, always, model, near_one, record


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
    assert (metrics["fedro_used"], metrics["fedro_rejected"]) == (2, 5)


def test_repeated_errors_use_up_one_place_in_the_budget(make):
    strategy = make(2, missing="byzantine")
    first, *rest = instructions(strategy, 5)
    replies = [Message(Error(1), reply_to=first)] * 2
    replies += [Message(RecordDict({"arrays": arrays(a=1, b=2)}), reply_to=m) for m in rest]
    _, metrics = strategy.aggregate_train(1, replies)
    assert (metrics["fedro_missing"], metrics["fedro_fhat"]) == (1, 1)


def test_skipped_evaluation_is_silent(make, lines):
    grid = Grid([lambda w: near_one(1)[0]] * 3)
    strategy = make(1, fraction_evaluate=0.0, min_evaluate_nodes=0)
    result = strategy.start(grid, ArrayRecord(model()), num_rounds=1)
    assert not result.evaluate_metrics_clientapp
    assert not any("evaluation" in line for line in lines())


def test_an_inner_start_that_would_not_run_is_refused():
    class Looping(FedAvg):
        def start(self, *args, **kwargs):
            return super().start(*args, **kwargs)

    with pytest.raises(UsageError, match="move it to a subclass of Robust"):
        Robust(Looping(), "cwtm", 1)


@pytest.mark.parametrize("expired", [False, True])
def test_an_error_that_the_superlink_wrote_is_one_missing_site(make, expired):
    strategy, grid = make(2, missing="byzantine"), Grid([*map(always, near_one(4)), always(DIES)])
    replies = [
        *grid.send_and_receive(strategy.configure_train(1, record(model()), ConfigRecord(), grid))
    ]
    assert replies[-1].metadata.src_node_id == 1  # which is also a healthy node here
    if expired:
        known = {"reply_to_message_id": replies[-1].metadata.reply_to_message_id, "run_id": 1}
        create = linkstate.create_message_error_unavailable_ins_message
        replies[-1] = create(*map(known.get, signature(create).parameters))
    _, metrics = strategy.aggregate_train(1, replies)
    assert (metrics["fedro_missing"], metrics["fedro_fhat"]) == (1, 1)
    nodes = strategy.coordinator.reporter.record.nodes
    assert [node.status for node in nodes.values()] == [*["used"] * 4, "failed"]
    assert nodes["4"].reason == replies[-1].error.reason


def test_a_run_without_training_returns_its_model(make):
    strategy = make(1, fraction_train=0.0, min_train_nodes=0)  # older Flowers need both
    result = strategy.start(Grid([*map(always, near_one(3))]), record(model()), 7)
    assert result.arrays == record(model()) and len(result.evaluate_metrics_clientapp) == 7


def test_a_wrapper_that_runs_flowers_loop_is_stopped_too():
    class Outer(FedAvg):
        strategy = CWTM(1)
        configure_train, aggregate_train = strategy.configure_train, strategy.aggregate_train

    with pytest.raises(TrainingStopped, match="no training in 2 rounds"):
        Outer().start(Grid([*map(always, [*near_one(2), FAILS])]), record(model()), 2)
