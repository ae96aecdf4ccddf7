"""What one client, or all of them, can send: for every rule, under both APIs."""

import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from fedro_flwr import aggregate
from fedro_flwr.errors import UsageError
from tests.strategies.federation import (
    APIS,
    EVERY_RULE,
    FOLLOWING,
    UNBOUNDED,
    Sent,
    flat,
    model,
    near_one,
    save,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
every_rule = pytest.mark.parametrize("rule", EVERY_RULE)

A, B = model(1.0)
MALFORMED = {
    "NaN": ([A, B * np.nan], "NaN"),
    "one infinity": ([A, np.float32([1, 1, 1, 1, np.inf])], "infinity"),
    "no arrays": ([], "0 arrays"),
    "an array missing": ([A], "1 arrays"),
    "an array too many": ([A, B, B], "3 arrays"),
    "reshaped": ([A.T, B], "shape (3, 4)"),
    "strings": ([A, B.astype(str)], "dtype"),
    "a pickle": ([A, B.astype(object)], "dtype"),
    "complex": ([A, B.astype(complex)], "dtype"),
    "junk": ([A, b"junk\n"], ".npy"),
    "truncated": ([A, save(B)[:-1]], "as long"),
    "terabytes": ([A, save(B).replace(b"(5,), }" + b" " * 12, b"(5000000000000,), }")], "as long"),
    "float64 beyond float32": ([A, np.full(5, 1e300)], "not finite in float32"),
}


def play(api, rule, sent, w=None, fhat=2, weights=None, **kwargs):
    records = []
    strategy = api.strategy(rule, fhat, weights=weights, on_round=records.append)
    new, _ = api.train(strategy, w or model(), sent, **kwargs)
    return new, records[0]


def assert_near_one(new):
    assert [(x.shape, x.dtype) for x in new] == [(x.shape, x.dtype) for x in model()]
    np.testing.assert_allclose(flat(new), 1, atol=0.05)


@every_rule
def test_a_malformed_reply_alone_is_rejected(api, rule):
    honest = near_one(11)
    expected, _ = play(api, rule, honest, ids=range(1, 12))
    if rule in FOLLOWING:
        assert_near_one(expected)
    for name, (arrays, reason) in MALFORMED.items():
        new, record = play(api, rule, [Sent(arrays), *honest])
        assert list(record.rejected) == ["0"] and reason in record.rejected["0"], name
        assert flat(new).tobytes() == flat(expected).tobytes(), name


@pytest.mark.parametrize("rule", FOLLOWING)
def test_one_malformed_reply_of_eleven(api, rule):
    new, record = play(api, rule, [Sent(model(np.nan)), *near_one(10)])
    assert_near_one(new)
    assert len(record.used) == 10 and record.degraded == (rule == "bulyan")


@every_rule
@pytest.mark.parametrize("value", [3e38, -3e38, 0.9], ids=["huge", "minus huge", "w itself"])
def test_an_extreme_but_finite_reply(api, rule, value):
    new, record = play(api, rule, [Sent(model(value)), *near_one(10)])
    assert not record.rejected and np.isfinite(flat(new)).all()
    if rule not in UNBOUNDED:
        assert_near_one(new)


@pytest.mark.parametrize("rule", [rule for rule in EVERY_RULE if rule not in UNBOUNDED])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@settings(max_examples=10)
@given(data=st.data())
def test_no_finite_values_stall_or_move_the_round(rule, dtype, data):
    limits = np.finfo(dtype)
    edges = st.sampled_from([limits.max, limits.min, limits.smallest_subnormal, 0, 1])
    anything = hnp.from_dtype(np.dtype(dtype), allow_nan=False, allow_infinity=False)
    attackers = data.draw(hnp.arrays(dtype, (2, 5), elements=edges | anything))
    honest = np.random.default_rng(0).normal(1, 0.01, (9, 5)).astype(dtype)
    sent = [Sent([row]) for row in [*attackers, *honest]]
    new, record = play(APIS["legacy"], rule, sent, w=[np.full(5, 0.9, dtype)])
    assert record.kept is None
    np.testing.assert_allclose(new[0], 1, atol=0.1)


@every_rule
def test_everyone_returns_the_global_model(api, rule):
    new, _ = play(api, rule, [Sent(model())] * 11)
    np.testing.assert_allclose(flat(new), flat(model()), rtol=1e-6)


@every_rule
def test_other_encodings_of_the_same_numbers_change_nothing(api, rule):
    first, *rest = near_one()
    expected, _ = play(api, rule, [first, *rest])
    for convert in (np.float64, np.asfortranarray, lambda x: x.astype(">f4")):
        new, _ = play(api, rule, [Sent([convert(x) for x in first.arrays]), *rest])
        assert flat(new).tobytes() == flat(expected).tobytes()


@every_rule
def test_claimed_sizes_and_repeats_carry_no_weight(api, rule):
    attacker, honest = Sent(model(50.0)), near_one(10)
    weights = "equal" if rule == "trust" else None  # which otherwise goes by the sizes
    expected, _ = play(api, rule, [attacker, *honest], weights=weights)
    for trick in [{"num_examples": k} for k in (10**12, 0, -5)] + [{"copies": 13}]:
        new, record = play(api, rule, [replace(attacker, **trick), *honest], weights=weights)
        assert len(record.used) == 11 and flat(new).tobytes() == flat(expected).tobytes()


@every_rule
def test_mixed_arrays_keep_shape_and_dtype(api, rule):
    def arrays(k):
        return [
            np.full(3, 1 + k / 100, np.float16),
            np.array(1 + k / 100, np.float32),
            np.zeros((0, 2), np.float32),
            np.array(2**60 + k),
            np.array([k < 3, k < 8]),
            np.zeros(0, np.uint8),
        ]

    new, _ = play(api, rule, [Sent(arrays(k)) for k in range(11)], w=arrays(0))
    assert [(x.shape, x.dtype) for x in new] == [(x.shape, x.dtype) for x in arrays(0)]
    assert new[3] == 2**60 + 5 and new[4].tolist() == [False, True]
    assert 1 <= new[1] <= 1.1


@every_rule
def test_order_and_node_ids_change_no_bit(api, rule):
    corners = [Sent([np.float32([x, y])]) for x in (0, 1) for y in (0, 1)] * 3  # Krum ties
    shuffler, results = random.Random(0), set()
    for _ in range(5):
        sent, ids = shuffler.sample(corners, 12), shuffler.sample(range(2**60), 12)
        results.add(play(api, rule, sent, w=[np.float32([0.3, 0.1])], ids=ids)[0][0].tobytes())
    assert len(results) == 1


@every_rule
def test_both_apis_give_the_same_bits(rule):
    legacy, message = (play(api, rule, near_one()) for api in APIS.values())
    assert flat(legacy[0]).tobytes() == flat(message[0]).tobytes()
    assert legacy[1] == message[1]


# These rules depend on w, on its layers or on the round, of which `aggregate` knows nothing.
IN_CONTEXT = ("trust", "cwtm_bucketing", "flame", "alignins", "lasa")


@pytest.mark.parametrize("rule", [rule for rule in EVERY_RULE if rule not in IN_CONTEXT])
def test_the_server_update_is_w_plus_the_aggregate(api, rule):
    rng = np.random.default_rng(1)
    w, *models = ([rng.normal(size=(4, 3)), rng.normal(size=5)] for _ in range(12))
    new, _ = play(api, rule, [Sent(arrays) for arrays in models], w=w)
    updates = np.array([flat(arrays) for arrays in models]) - flat(w)
    np.testing.assert_allclose(flat(new), flat(w) + aggregate(updates, rule, 2), atol=1e-8)


@pytest.mark.parametrize("rule", [rule for rule in EVERY_RULE if rule != "mean"])
def test_attackers_cannot_make_a_variance_negative(api, rule):
    rng = np.random.default_rng(2)
    honest = [Sent([rng.normal(1, 1, 200), np.array([1e-6, 1])]) for _ in range(9)]
    central = Sent([np.ones(200), np.array([-0.5, 1])])
    new, _ = play(api, rule, [central, central, *honest], w=[np.ones(200), np.array([1e-6, 1])])
    assert new[1].min() >= 0


@pytest.mark.parametrize("rule", ["krum", "krum_nnm", "multi_krum"])
def test_nor_use_that_guard_to_plant_a_value(api, rule):
    biases = [-0.04, -0.03, -0.02, -0.01, 0.001, 0.002, 0.003] + [1e30] * 4
    sent = [Sent([np.ones(2), np.array([bias])]) for bias in biases]
    new, _ = play(api, rule, sent, w=[np.ones(2), np.array([0.01])], fhat=4)
    assert abs(new[1][0]) < 0.05


def test_a_batchnorm_resnet_loads_strictly(api):
    torch = pytest.importorskip("torch")
    from torchvision.models.resnet import BasicBlock

    torch.manual_seed(0)
    net = torch.nn.Sequential(BasicBlock(4, 4), BasicBlock(4, 4))
    states = []
    for _ in range(12):
        net(torch.randn(2, 4, 3, 3))
        states.append([x.numpy().copy() for x in net.state_dict().values()])
    for rule in EVERY_RULE:
        new, _ = play(api, rule, [Sent(arrays) for arrays in states[1:]], w=states[0])
        net.load_state_dict(dict(zip(net.state_dict(), map(torch.tensor, new), strict=True)))
        assert net[0].bn1.num_batches_tracked == 7 and net[1].bn2.running_var.min() >= 0


def test_krum_is_exact_under_a_common_offset(api):
    for seed in range(10):
        x = (1e4 + np.random.default_rng(seed).normal(0, 0.01, (11, 300))).astype(np.float32)
        distances = np.square(x[:, None].astype(float) - x).sum(axis=2)
        pick = np.sort(distances)[:, :9].sum(axis=1).argmin()
        new, _ = play(api, "krum", [Sent([row]) for row in x], w=[np.zeros(300, np.float32)])
        assert np.array_equal(new[0], x[pick])


def test_the_geometric_median_of_duplicates(api):
    sent = [Sent([np.float32([value])]) for value in (1, 1, 1, 1, 8, 9, 30)]
    assert play(api, "gm", sent, w=[np.float32([0])])[0] == [1]


def test_a_model_of_integers_alone(api):
    sent = [Sent([np.int8([k])]) for k in range(4)] + [Sent([np.array([k])]) for k in (4.0, 1e3)]
    new, record = play(api, "krum", sent, w=[np.int8([0])])
    assert new[0].dtype == np.int8 and new[0] == 2 and list(record.rejected) == ["5"]


def test_float32_that_overflows_float16_is_rejected(api):
    sent = [Sent([np.float32([value])]) for value in (1e5, 1, 1, 1, 1, 1)]
    new, record = play(api, "mean", sent, w=[np.float16([0])])
    assert new[0].dtype == np.float16 and new[0] == 1 and list(record.rejected) == ["0"]


def test_bfloat16_is_refused_with_the_array_and_the_remedy(api):
    w = [A, np.zeros(5, "V2")]  # how np.save writes bfloat16
    with pytest.raises(UsageError, match=r"array '1'.*bfloat16 to float32"):
        play(api, "cwtm", near_one(), w=w)


def test_a_broken_server_model_is_named(api):
    new, record = play(api, "krum", near_one(), w=[A, B * np.nan])
    assert new is None and "array '1' of the server's model" in record.kept


def test_a_vector_that_honest_clients_make_negative_is_no_variance(api):
    sent = [Sent([np.array([value])]) for value in (-9.0, -5, -3, 1, 2)]
    assert play(api, "cwtm", sent, w=[np.ones(1)], fhat=1)[0] == [-7 / 3]


def test_the_baseline_gets_no_help_with_variances(api):
    sent = [Sent([np.array([value])]) for value in (-9.0, 1, 1, 1, 1)]
    assert play(api, "mean", sent, w=[np.full(1, 0.5)], fhat=1)[0] == [-1]


def test_an_even_number_of_counters_gives_the_lower_middle(api):
    assert play(api, "cwtm", [Sent([np.int8([k])]) for k in range(6)], w=[np.int8([9])])[0] == [2]
