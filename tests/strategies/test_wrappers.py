"""Flower's other strategies, wrappers, workflows and mods: each holds, or is refused."""

from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Context, Error, Message, MetricRecord, RecordDict
from flwr.client import ClientApp, NumPyClient
from flwr.client.mod import LocalDpMod
from flwr.server import LegacyContext, ServerApp, ServerAppComponents, ServerConfig
from flwr.server.workflow import DefaultWorkflow

from fedro_flwr.errors import UsageError
from fedro_flwr.strategies import CWTM
from tests.strategies.federation import (
    APIS,
    Sent,
    always,
    flat,
    flowers,
    model,
    near_one,
    parameters,
)

POISONED = [*near_one(6), Sent(model(1e6), num_examples=10**9)]


@pytest.mark.parametrize(
    ("name", "options"),
    [("FedProx", {"proximal_mu": 0.1}), ("FedMedian", {}), ("FedTrimmedAvg", {}), ("Krum", {})],
)
def test_other_strategies_hold_inside_robust(api, name, options):
    inner = api.inner(flowers(api, name), model(), **options)
    new, _ = api.train(api.ours.Robust(inner, "cwtm", 1), model(), POISONED)
    assert flat(new) == pytest.approx(1, abs=0.05)


def private(api, w, kind="DifferentialPrivacyServerSideFixedClipping", **options):
    if not hasattr(api.flower, kind):
        pytest.skip(f"this Flower has no {kind}")
    options = {"noise_multiplier": 1e-3, "num_sampled_clients": 1} | options
    return getattr(api.flower, kind)(api.inner(api.flower.FedAvg, w), **options)


@pytest.mark.parametrize("extra", [[], [np.arange(3)]])
def test_privacy_survives_an_aggregate_that_does_not_move_and_integer_arrays(api, extra):
    w = [*model(), *extra]
    strategy = api.ours.Robust(private(api, w, clipping_norm=1.0), "krum", 1)
    new, _ = api.train(strategy, w, [Sent(w)] * 3 + [Sent([*model(1.0), *extra])] * 2)
    assert flat(new) == pytest.approx(flat(w), abs=0.01)
    assert [x.dtype for x in new] == [x.dtype for x in w]


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        ("ClientSideFixedClipping", {"clipping_norm": 1.0}, "trusts each client"),
        ("ClientSideAdaptiveClipping", {}, "trusts each client"),
        ("ServerSideAdaptiveClipping", {}, "would see only one"),
    ],
)
def test_wrappers_that_cannot_hold_are_refused(api, kind, options, reason):
    with pytest.raises(UsageError, match=reason):
        api.ours.Robust(private(api, model(), f"DifferentialPrivacy{kind}", **options), "cwtm", 1)


def test_an_inner_strategy_that_returns_no_model_is_recorded_as_such(api):
    class Declining(api.flower.FedAvg):
        aggregate_fit = aggregate_train = lambda *arguments: (None, {})

    records = []
    strategy = api.ours.Robust(Declining(), "cwtm", 1, on_round=records.append)
    new, metrics = api.train(strategy, model(), near_one())
    assert (new, metrics["fedro_kept"]) == (None, 1)
    assert records[0].kept == "the inner strategy returned no model"


class Sender(NumPyClient):
    def __init__(self, sent):
        self.sent = sent

    def fit(self, parameters, config):
        return self.sent.arrays, self.sent.num_examples, {}


class Nodes:
    """A grid of real ClientApps. Node 7 answers with no FitRes, and node 8 runs out of time."""

    run = SimpleNamespace(run_id=1)

    def __init__(self, mods=()):
        self.waits = set()
        self.apps = [self._app(sent, [*mods] * (k < 6)) for k, sent in enumerate(POISONED)]

    def _app(self, sent, mods):
        return ClientApp(lambda context: Sender(sent).to_client(), mods=mods)

    def get_node_ids(self):
        return range(9)

    def send_and_receive(self, messages, timeout=None):
        for message in messages:
            self.waits.add(message.metadata.ttl)
            if (node := message.metadata.dst_node_id) == 7:
                yield Message(RecordDict({"junk": MetricRecord()}), reply_to=message)
            elif node == 8:
                yield Message(Error(3, "expired"), reply_to=message)
            else:
                yield self.apps[node](message, context())


def context():
    return Context(1, 0, {}, RecordDict(), {})


def served(**options):
    start = {"initial_parameters": parameters(model()), "min_available_clients": 9}
    return CWTM(1, fraction_evaluate=0, **start, **options)


@pytest.mark.parametrize("mods", [[], [LocalDpMod(1.0, 1e-3, 1.0, 1e-5)]], ids=["plain", "private"])
def test_a_server_app_survives_a_reply_that_is_no_fit_res_and_passes_on_the_timeout(mods):
    records, seen, nodes = [], [], Nodes(mods)
    strategy = served(on_round=records.append, evaluate_fn=lambda t, w, config: seen.append(w))
    components = ServerAppComponents(strategy=strategy, config=ServerConfig(2, round_timeout=60))
    ServerApp(server_fn=lambda context: components)(nodes, context())
    assert [(len(record.used), record.missing) for record in records] == [(7, 2)] * 2
    assert flat(seen[-1]) == pytest.approx(1, abs=0.05)
    assert nodes.waits == {60}


def test_default_workflow_is_refused_with_the_way_that_works():
    with pytest.raises(UsageError, match=r"ServerApp\(server_fn=...\) instead"):
        DefaultWorkflow()(Nodes(), LegacyContext(context(), ServerConfig(2), served()))


def test_a_server_app_without_a_timeout_gets_one():
    components = ServerAppComponents(strategy=served(), config=ServerConfig(1))
    ServerApp(server_fn=lambda context: components)(nodes := Nodes(), context())
    assert nodes.waits == {3600}


def test_honest_clients_that_send_equal_replies_are_not_taken_for_secure_aggregation():
    api = APIS["legacy"]
    assert flat(api.run(CWTM(1), model(), [always(Sent(model(1.0)))] * 5, 1)) == pytest.approx(1)
