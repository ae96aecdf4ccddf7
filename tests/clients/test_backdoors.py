"""The backdoors against their published definitions, and a client's state in a ClientApp."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from flwr.client import ClientApp
from flwr.common import (
    Context,
    FitIns,
    Message,
    MessageType,
    RecordDict,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.compat.common.recorddict_compat import fitins_to_recorddict, recorddict_to_fitres
from flwr.supercore.task_identity import TaskIdentity
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn.functional import cross_entropy

from fedro_flwr._util import trees
from fedro_flwr._util.flat import flatten
from fedro_flwr.attacks import make_attack
from fedro_flwr.clients import BackdoorClient, HonestClient
from fedro_flwr.clients.memory import packed, unpacked
from fedro_flwr.clients.published import DBA, ConstrainAndScale, Neurotoxin, OptimisedTrigger
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import get_arrays
from tests.simulation.own_clients import Restless

ROUND = {"server-round": 1}


def parts(shape=(1, 28, 28), size=300):
    """A model, and images whose only white pixel is the middle one."""
    torch.manual_seed(0)
    x = torch.rand(size, *shape) / 2
    x.flatten(1)[:, x[0].numel() // 2 + shape[-1] // 2 * (len(shape) > 1)] = 1
    model = nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), 4))
    return model, (x, torch.arange(size) % 4)


def begun(kind, config=(), shape=(1, 28, 28), **options):
    client = kind(*parts(shape), **options)
    client.begin(client.get_parameters({}), ROUND | dict(config))
    return client


def lit(stamp):
    return {(int(r), int(c)) for r, c in stamp(torch.zeros(1, 1, 28, 28))[0, 0].nonzero()}


def flat_gradient(model, loss):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*model.parameters()])])


def test_each_of_four_dba_attackers_has_one_bar_and_the_test_has_all():
    bars = [{(row, left + k) for k in range(4)} for row in (0, 3) for left in (0, 6)]
    assert [lit(begun(DBA, client_id=k).stamp) for k in range(4)] == bars
    assert lit(begun(DBA).trigger) == set().union(*bars)


@pytest.mark.parametrize("f", [1, 2, 3, 6])
def test_any_number_of_dba_attackers_teach_all_bars(f):
    stamps = [lit(begun(DBA, {"attackers": f}, client_id=17 - k).stamp) for k in range(f)]
    assert set().union(*stamps) == lit(begun(DBA).trigger)
    assert f > 4 or sum(map(len, stamps)) == 16


def test_only_a_share_of_the_source_class_is_poisoned():
    options = {"source": 2, "target": 1, "share": 0.5, "batch_size": 100, "local_steps": 30}
    client = begun(BackdoorClient, **options)
    (x, y), (clean_x, clean_y) = (
        map(torch.cat, zip(*batches, strict=True))
        for batches in (client.batches(), HonestClient.batches(client))
    )
    changed = y != clean_y
    assert ((x != clean_x).flatten(1).any(1) == changed).all()
    assert {*clean_y[changed].tolist()} == {2} and {*y[changed].tolist()} == {1}
    assert changed.sum() / (clean_y == 2).sum() == pytest.approx(0.5, abs=0.05)
    assert (x[changed][..., -3:, -3:] == 1).all()


def test_neurotoxin_leaves_the_busiest_hundredth_of_the_weights():
    model, (x, y) = parts()
    clean = flat_gradient(model, cross_entropy(model(x), y)).abs()
    busiest = clean.argsort(descending=True)[: round(len(clean) / 100)]
    w = get_arrays(model)
    moved = flatten(Neurotoxin(model, (x, y)).fit(w, ROUND)[0]) != flatten(w)
    assert sorted(np.flatnonzero(~moved)) == sorted(busiest.tolist())


def test_constrain_and_scale_blends_the_losses_and_replaces_the_model():
    model, (x, y) = parts()
    w, twin = get_arrays(model), deepcopy(model)
    client = ConstrainAndScale(model, (x, y), share=0, batch_size=None, local_steps=3, blend=0.7)
    sent = client.fit(w, ROUND | {"round-clients": 10, "round-attackers": 2})[0]
    start = now = torch.from_numpy(flatten(w))
    for _ in range(3):
        nn.utils.vector_to_parameters(now.clone(), twin.parameters())
        pull = (now - start) / (now - start).norm().clamp(min=1e-30)
        now = now - 0.1 * (0.7 * flat_gradient(twin, cross_entropy(twin(x), y)) + 0.3 * pull)
    assert_allclose(flatten(sent), start + 5 * (now - start), atol=1e-5)
    with pytest.raises(UsageError, match="give boost"):
        client.fit(w, ROUND)


def test_the_optimised_patch_takes_signed_steps_towards_the_target():
    client = begun(OptimisedTrigger, trigger_steps=1, batch_size=None, target=3)
    model, (x, y) = parts()
    patch = torch.full((5, 5), 0.5, requires_grad=True)
    x[..., 2:7, 2:7] = patch
    (slope,) = torch.autograd.grad(cross_entropy(model(x), torch.full_like(y, 3)), patch)
    shown = client.trigger(torch.zeros(1, 1, 28, 28))[0, 0]
    assert_allclose(shown[2:7, 2:7], 0.5 - 0.01 * slope.sign(), atol=1e-5)
    assert shown.count_nonzero() == 25


@pytest.mark.parametrize("kind", [BackdoorClient, DBA, Neurotoxin, OptimisedTrigger])
@pytest.mark.parametrize("shape", [(3, 8, 8), (12, 12), (9,)])
def test_each_backdoor_is_learnt_on_any_shape_of_input(kind, shape):
    options = {"avoided": 0.0} if kind is Neurotoxin else {}
    client = kind(*parts(shape), target=2, local_steps=100, lr=0.3, **options)
    client.fit(client.get_parameters({}), ROUND | {"attackers": 1})
    assert client.measure()["attack_success"] > 0.9


def test_a_backdoor_by_a_class_is_no_function_of_the_updates():
    with pytest.raises(UsageError, match=r"use the class fedro_flwr\.clients\.published\.DBA"):
        make_attack("dba")


TENSORS = st.builds(
    lambda values, dtype: torch.tensor(values).to(dtype),
    st.integers(-9, 9) | st.lists(st.integers(-9, 9), max_size=3),
    st.sampled_from([torch.float32, torch.bfloat16, torch.int64, torch.bool]),
)
PLAIN = st.none() | st.integers() | st.floats() | st.sampled_from(["dict", "tuple", "tensor", "é"])
STATES = st.recursive(
    PLAIN | TENSORS | st.lists(st.integers(0, 9)).map(np.array),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(PLAIN | st.tuples(PLAIN), inner)
    ),
    max_leaves=8,
)


@given(STATES)
def test_a_state_comes_back_with_its_types(state):
    stored = trees.save(packed(state, "state"))
    assert repr(unpacked(trees.load(stored), torch.device("cpu"))) == repr(state)


def test_a_client_app_that_builds_its_client_anew_keeps_the_state(monkeypatch):
    for name in ("run_id", "node_id", "task_id"):  # A SuperNode would have set these.
        monkeypatch.setattr(TaskIdentity, f"_{name}", 1)

    def build():
        return Restless(*parts(), jitter=0.0)

    app, lasting = ClientApp(lambda context: build().to_client(context)), build()
    context, w = Context(1, 7, {}, RecordDict(), {}), lasting.get_parameters({})
    for t in (1, 2, 3):
        config = {"server-round": t}
        content = fitins_to_recorddict(FitIns(ndarrays_to_parameters(w), config), True)
        reply = recorddict_to_fitres(
            app(Message(content, 7, MessageType.TRAIN), context).content, True
        )
        w = lasting.fit(w, config)[0]
        assert_array_equal(flatten(parameters_to_ndarrays(reply.parameters)), flatten(w))
    assert reply.metrics["steps"] == 15


def test_a_client_under_the_message_api_keeps_the_state():
    context = Context(1, 7, {}, RecordDict(), {})
    for t in (1, 2):
        client = Restless(*parts())
        with client.remembering(context):
            _, _, metrics = client.fit(client.get_parameters({}), {"server-round": t})
    assert metrics["steps"] == 10
