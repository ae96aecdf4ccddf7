"""Both of Flower's APIs behind one face, so that each test runs under each."""

import io
import time
import uuid
from dataclasses import dataclass, field

import flwr.server.strategy
import flwr.serverapp.strategy
import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.common import (
    Code,
    EvaluateRes,
    FitRes,
    GetParametersRes,
    Parameters,
    Status,
    parameters_to_ndarrays,
)
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.superlink.linkstate.utils import create_message_error_unavailable_res_message

import fedro_flwr.strategies
import fedro_flwr.strategies.message
from fedro_flwr.aggregators.registry import RULES, STEPS
from fedro_flwr.strategies.flower import layers

OK = Status(Code.OK, "")
# The others are not robust by themselves, and have tests of their own.
EVERY_RULE = [
    *(name for name in RULES if name not in ("oracle", "fltrust", "fedgreed")),
    *(f"cwtm_{step}" for step in STEPS),
    "krum_nnm",
]
# One huge update moves these rules anywhere.
UNBOUNDED = ("mean", "foolsgold", "rlr")
# FoolsGold takes the honest updates of `near_one` for those of sybils, since they point alike.
FOLLOWING = [rule for rule in EVERY_RULE if rule != "foolsgold"]


@dataclass
class Sent:
    """What a node sends: arrays, or bytes as they are."""

    arrays: list = field(default_factory=list)
    metrics: dict = field(default_factory=dict)
    num_examples: int = 10
    loss: float = 1.0
    copies: int = 1


FAILS, STALLS, DIES = "fails", "stalls", "dies"


def save(array):
    if isinstance(array, bytes):
        return array
    out = io.BytesIO()
    np.save(out, array)
    return out.getvalue()


def parameters(arrays):
    return Parameters([save(array) for array in arrays], "numpy.ndarray")


def record(arrays):
    return ArrayRecord(
        {str(i): Array("float32", (), "numpy.ndarray", save(x)) for i, x in enumerate(arrays)}
    )


def model(value=0.9):
    return [np.full((4, 3), value, np.float32), np.full(5, value, np.float32)]


def near_one(n=11, seed=0):
    rng = np.random.default_rng(seed)
    return [
        Sent([(1 + rng.normal(0, 0.01, w.shape)).astype(w.dtype) for w in model()])
        for _ in range(n)
    ]


def flat(arrays):
    return np.concatenate([array.ravel() for array in arrays])


def distance_to_one(arrays):
    return sum(float(np.square(x.astype(float) - 1).sum()) for x in arrays)


class Proxy(ClientProxy):
    """`behave(w)` gives what the node sends."""

    def __init__(self, node, behave):
        super().__init__(str(node))
        self.behave = behave

    def _sent(self, w, timeout=None):
        sent = self.behave(w)
        if sent == STALLS and timeout < 1:  # a test that is about waiting
            time.sleep(timeout)
        if sent in (FAILS, STALLS, DIES):
            raise TimeoutError(sent)
        return sent

    def get_parameters(self, ins, timeout, group_id):
        return GetParametersRes(OK, parameters(self._sent(None, timeout).arrays))

    def fit(self, ins, timeout=None, group_id=None):
        sent = self._sent(parameters_to_ndarrays(ins.parameters), timeout)
        return FitRes(OK, parameters(sent.arrays), sent.num_examples, sent.metrics)

    def evaluate(self, ins, timeout=None, group_id=None):
        sent = self._sent(parameters_to_ndarrays(ins.parameters), timeout)
        return EvaluateRes(OK, sent.loss, sent.num_examples, sent.metrics)

    get_properties = reconnect = None


def manager_of(behaviours, ids=None):
    manager = SimpleClientManager()
    for node, behave in zip(ids or range(len(behaviours)), behaviours, strict=True):
        manager.register(Proxy(node, behave))
    return manager


def always(sent):
    return lambda w: sent


class Api:
    def strategy(self, rule, fhat=2, **kwargs):
        if rule == "trust":
            return self.ours.Trust(seed=0, **kwargs)
        return self.ours.FedRo(rule, fhat, **{"seed": 0} | kwargs)


class Legacy(Api):
    ours, flower = fedro_flwr.strategies, flwr.server.strategy
    callbacks = "fit_metrics_aggregation_fn", "evaluate_metrics_aggregation_fn"

    def minimums(self, k):
        return {f"min_{each}_clients": k for each in ("fit", "evaluate", "available")}

    def inner(self, kind, w, **kwargs):
        return kind(initial_parameters=parameters(w), **kwargs)

    def callback(self, function):
        """`function` takes a list of (weight, metrics) to a dict."""
        return function

    def train(self, strategy, w, sent, t=1, ids=None):
        """One round, with the replies in the order given."""
        manager = manager_of([always(s) for s in sent], ids)
        orders = strategy.configure_fit(t, parameters(w), manager)
        new, metrics = strategy.aggregate_fit(t, *self._collect(manager, sent, "fit", orders))
        return new and parameters_to_ndarrays(new), metrics

    def evaluate(self, strategy, sent):
        manager = manager_of([always(s) for s in sent])
        orders = strategy.configure_evaluate(1, parameters(model()), manager)
        results = self._collect(manager, sent, "evaluate", orders)
        loss, metrics = strategy.aggregate_evaluate(1, *results)
        return None if loss is None else {"loss": loss, **metrics}

    def federation(self, behaviours):
        return Manager(behaviours)

    def run(self, strategy, w, nodes, rounds, timeout=None):
        """Flower's own loop, up to round `rounds`, on a federation or a list of behaviours."""
        *_, core = layers(strategy)
        core.initial_parameters = parameters(w)
        manager = nodes if isinstance(nodes, Manager) else Manager(nodes)
        server = Server(client_manager=manager, strategy=strategy)
        done = strategy.rounds_done if getattr(strategy, "folder", None) else 0
        server.fit(rounds - done, timeout)
        return parameters_to_ndarrays(server.parameters)

    def _collect(self, manager, sent, method, orders):
        results, failures, orders = [], [], {proxy.cid: (proxy, ins) for proxy, ins in orders}
        for node, own in zip(manager.all(), sent, strict=True):
            try:
                if node in orders:
                    proxy, ins = orders[node]
                    results += [(proxy, getattr(proxy, method)(ins))] * own.copies
            except Exception as error:  # as in Flower's loop
                failures.append(error)
        return results, failures


class Manager(SimpleClientManager):
    def __init__(self, behaviours):
        super().__init__()
        self.join(dict(enumerate(behaviours)))

    def join(self, behaviours):
        for node, behave in behaviours.items():
            self.register(Proxy(node, behave))

    def leave(self, node):
        self.clients.pop(str(node), None)


class Grid:
    def __init__(self, behaviours, ids=None):
        self.nodes = dict(zip(ids or range(len(behaviours)), behaviours, strict=True))

    def join(self, behaviours):
        self.nodes |= behaviours

    def leave(self, node):
        self.nodes.pop(node, None)

    def get_node_ids(self):
        return list(self.nodes)

    def pull_messages(self, ids):
        return []

    def send_and_receive(self, messages, timeout=None):
        asked = {message.metadata.dst_node_id: message for message in messages}
        for node in [*filter(asked.__contains__, self.nodes)]:
            message = asked[node]
            vars(message.metadata)["_message_id"] = str(uuid.uuid4())  # as Flower's grids do
            sent = self.nodes[node](message.content["arrays"].to_numpy_ndarrays())
            if sent == DIES:
                yield create_message_error_unavailable_res_message(message.metadata, "node_unavail")
            elif sent == FAILS:
                yield Message(Error(1, "boom\nINFO: forged"), reply_to=message)
            elif sent != STALLS:
                metrics = {"num-examples": sent.num_examples, **sent.metrics}
                if message.metadata.message_type == "train":
                    content = {"arrays": record(sent.arrays), "metrics": MetricRecord(metrics)}
                else:
                    content = {"metrics": MetricRecord(metrics | {"loss": sent.loss})}
                yield from [Message(RecordDict(content), reply_to=message)] * sent.copies


class Messages(Api):
    ours, flower = fedro_flwr.strategies.message, flwr.serverapp.strategy
    callbacks = "train_metrics_aggr_fn", "evaluate_metrics_aggr_fn"

    def minimums(self, k):
        return {f"min_{each}_nodes": k for each in ("train", "evaluate", "available")}

    def inner(self, kind, w, **kwargs):
        return kind(**kwargs)

    def callback(self, function):
        def call(contents, key):
            reports = [dict(content["metrics"]) for content in contents]
            return MetricRecord(function([(own.pop(key), own) for own in reports]))

        return call

    def train(self, strategy, w, sent, t=1, ids=None):
        grid = Grid([always(s) for s in sent], ids)
        messages = strategy.configure_train(t, record(w), ConfigRecord(), grid)
        new, metrics = strategy.aggregate_train(t, list(grid.send_and_receive(messages)))
        return new and new.to_numpy_ndarrays(), dict(metrics)

    def evaluate(self, strategy, sent):
        grid = Grid([always(s) for s in sent])
        messages = strategy.configure_evaluate(1, record(model()), ConfigRecord(), grid)
        metrics = strategy.aggregate_evaluate(1, grid.send_and_receive(messages))
        return None if metrics is None else dict(metrics)

    def federation(self, behaviours):
        return Grid(behaviours)

    def run(self, strategy, w, nodes, rounds, timeout=3600):
        grid = nodes if isinstance(nodes, Grid) else Grid(nodes)
        return strategy.start(grid, record(w), rounds, timeout).arrays.to_numpy_ndarrays()


APIS = {"legacy": Legacy(), "message": Messages()}


def flowers(api, name):
    """One of Flower's own strategies. The oldest Flower lacks some."""
    return getattr(api.flower, name, None) or pytest.skip(f"this Flower has no {name} in this API")
