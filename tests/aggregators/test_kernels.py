"""The compiled passes, at every size where their method changes, and wherever they must run."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from numpy.testing import assert_allclose, assert_array_equal

import fedro_flwr
from fedro_flwr import aggregate
from fedro_flwr.aggregators.engine.cpu import ArraySource, array_source
from fedro_flwr.aggregators.engine.geometry import distance_bounds, embed
from fedro_flwr.aggregators.engine.kernels.gram import gram, rough_gram
from fedro_flwr.aggregators.engine.kernels.mix import mix, mix_many
from fedro_flwr.aggregators.engine.kernels.trim import trim
from fedro_flwr.aggregators.engine.source import Projection
from fedro_flwr.aggregators.engine.spectrum import top_direction
from fedro_flwr.aggregators.engine.threads import spread
from fedro_flwr.aggregators.rows import Rows
from tests.aggregators import definitions
from tests.aggregators.table import assert_defined, cloud, outcome

RULES = ("mean", "cwtm", "cwmed", "krum", "cwtm_nnm")


def python(code, cwd=None, **env):
    command = [sys.executable, "-W", "error", "-c", code]
    return subprocess.check_output(command, env=os.environ | env, cwd=cwd, text=True).strip()


@pytest.mark.parametrize("n", [*range(1, 41), 63, 64, 65, 100, 129, 300])
def test_every_number_of_clients(n):
    for name in (*RULES, *(["bulyan"] if 3 <= n <= 40 else [])):
        assert_defined(name, cloud(n, 19, seed=n), max(n - 3, 0) // 4)


@pytest.mark.parametrize("d", [1, 15, 16, 17, 255, 513, 2049, 140_001])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_kind_of_ending(d, dtype):
    x = cloud(9, d, seed=d, dtype=dtype)
    for name in ("mean", "cwtm"):
        assert_defined(name, x, 2)
    rows = Rows.of(array_source(x))
    x = np.array(sorted(x, key=np.ndarray.tobytes), np.float64)
    expected = [((x - row) ** 2).sum(axis=1) for row in x]
    assert_allclose(rows.squared_distances * rows.unit**2, expected, rtol=1e-10, atol=1e-12)
    mixed = rows.mixed(np.full((9, 9), 0.1) + 0.1 * np.eye(9)).trimmed_mean(5).model
    assert_allclose(mixed, definitions.cwtm(0.1 * (x + x.sum(axis=0)), 2), atol=1e-6)


@pytest.mark.parametrize("n", [8, 16])
def test_the_networks_sort_all_zeros_and_ones(n):
    """A comparator network that sorts these sorts everything."""
    x = (np.arange(2**n) >> np.arange(n)[:, None] & 1).astype(np.float32)
    for fhat in range(n // 2):
        assert_allclose(aggregate(x, "cwtm", fhat), definitions.cwtm(x, fhat), atol=1e-7)


def test_shares_of_a_trimmed_mean_by_hand():
    x = np.array([[0, 5], [1, 1], [2, 1], [3, 1], [9, 2]], np.float32)
    assert_allclose(outcome("cwtm", x, 1).shares, [0, 5 / 6, 5 / 6, 5 / 6, 1 / 2])


def test_krum_sees_differences_that_float32_products_would_lose():
    """Two rows are all but equally central, and every distance is a sum of 100,000 squares."""
    x = cloud(7, 100_000)
    x[0] = x[1] = x[2:].mean(axis=0)
    for nearer in (0, 1):
        y = x.copy()
        y[1 - nearer, -1] += 0.02
        assert_array_equal(aggregate(y, "krum", 0), definitions.krum(y.astype(float), 0))


@pytest.mark.parametrize("scale", [1e-42, 1e-22, 1, 1e12])
@pytest.mark.parametrize("d", [1, 255, 70_001])
def test_the_rough_bounds_hold_the_true_distances(d, scale):
    """Constant rows round the same way in every term, which is the worst case."""
    constant = np.random.default_rng(d).uniform(1, 2, (11, 1)).repeat(d, axis=1)
    for x in (cloud(11, d), cloud(11, d) + 1000, constant):
        x = (x * scale).astype(np.float32)
        low, high = distance_bounds(array_source(x))
        true = np.array([((x.astype(float) - row) ** 2).sum(axis=1) for row in x])
        assert (low <= true).all() and (true <= high).all()
        assert_defined("krum", x, 2)


def test_krum_needs_no_exact_distances_for_a_clear_winner(monkeypatch):
    monkeypatch.setattr("fedro_flwr.aggregators.rows.embed", None)
    assert_defined("krum", cloud(16, 1000), 4)


def test_a_misleading_start_costs_no_precision():
    """The centre is guessed from the first columns, where an attacker can pose as the median."""
    x = cloud(9, 200)
    x[0, :64], x[0, 64:] = np.median(x[1:, :64], axis=0), 1e30
    for name in ("krum", "krum_nnm", "gm"):
        assert_defined(name, x, 2)


def test_no_kernel_is_compiled_again_when_n_or_d_changes():
    def compiled_after(shapes):
        for n, d in shapes:
            for name in RULES:
                aggregate(cloud(n, d), name, n // 4)
        return [len(kernel.signatures) for kernel in (gram, rough_gram, mix, mix_many, trim)]

    assert compiled_after([(16, 100)]) == compiled_after([(1, 1), (2, 3), (17, 1), (70, 600)])


def test_many_threads_at_once():
    x = cloud(16, 100_000)
    expected = [aggregate(x, name, 4) for name in RULES]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(lambda r: aggregate(x, r, 4), RULES * 3)), expected * 3)


def test_an_error_in_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        spread(lambda job: 1 / job, range(-50, 50))
    assert spread(abs, range(-3, 0)) == [3, 2, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork():
    x = cloud(16, 100_000)
    expected = aggregate(x, "krum_nnm", 4)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(aggregate, (x, "krum_nnm", 4)).get(30), expected)


def test_one_thread_gives_the_same_bits_from_the_cache_on_disk():
    x = np.random.default_rng(0).normal(size=(16, 100_000))
    code = (
        "import numpy as np; from fedro_flwr import aggregate\n"
        "from fedro_flwr.aggregators.engine.kernels.gram import gram\n"
        "x = np.random.default_rng(0).normal(size=(16, 100_000))\n"
        "print(aggregate(x, 'gm').view(int).sum(), len(gram.stats.cache_misses))"
    )
    expected = f"{aggregate(x, 'gm').view(int).sum()} 0"
    assert python(code, OMP_NUM_THREADS="1") == expected


def test_an_install_with_nowhere_to_cache(tmp_path):
    """Files stand where the folders should be, which stops root as well."""
    package = tmp_path / "fedro_flwr"
    source = Path(fedro_flwr.__file__).parent
    shutil.copytree(source, package, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    (blocked := package / "aggregators/engine/kernels/__pycache__").touch()
    code = "import fedro_flwr as f; print(f.aggregate([[1], [3]], 'mean'), f.__path__[0])"
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert python(code, tmp_path, **nowhere) == f"[2.] {package}"


def test_a_cache_that_a_crash_left_empty_is_compiled_again(tmp_path):
    code = (
        "import numpy as np; from fedro_flwr.aggregators.engine.kernels.small import lengths\n"
        "print(lengths(np.array([[3.0, 4]])), len(lengths.stats.cache_misses))"
    )
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "[5.] 1"
    for ending in ("nbc", "nbi"):
        for file in tmp_path.rglob(f"*.{ending}"):
            file.write_bytes(b"")
        assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "[5.] 1"
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "[5.] 0"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("busy_with", ["distances", "compiling"])
def test_a_fork_while_another_thread_aggregates(monkeypatch, busy_with):
    x, parent, inside, forked = cloud(16, 100), os.getpid(), Event(), Event()
    expected = aggregate(x, "krum_nnm", 4)

    def slow_embed(source):
        if os.getpid() != parent:
            with global_compiler_lock:
                return embed(source)
        with global_compiler_lock if busy_with == "compiling" else nullcontext():
            inside.set()
            forked.wait(0.5 if busy_with == "compiling" else 30)  # a fork waits for the compiler
        return embed(source)

    monkeypatch.setattr("fedro_flwr.aggregators.rows.embed", slow_embed)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(aggregate, x, "krum_nnm", 4)
        assert inside.wait(30)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            forked.set()
            assert_array_equal(pool.apply_async(aggregate, (x, "krum_nnm", 4)).get(30), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [1, 255, 300_001])
def test_a_sketch_has_exact_lengths_and_fair_angles_however_the_pass_is_cut(d, dtype):
    w, *x = cloud(10, d, dtype=dtype)
    x[1] = w + 0.5 * (x[0] - w) + 0.5 * (x[1] - w)

    def sketched(rows, cuts):
        source = ArraySource([np.split(r, cuts) for r in rows], np.split(w, cuts), w.dtype)
        return source.sketch(Projection(256))

    (lengths, along_w, projections, peaks), updates = sketched(x, []), np.array(x, float) - w
    assert_allclose(along_w, updates @ w, rtol=1e-5)
    assert_allclose(lengths, definitions.norm(updates), rtol=1e-6)
    assert_allclose(peaks, abs(updates).max(axis=1), rtol=1e-6)
    assert_allclose(sketched(x[:2], [d // 3]).peaks, peaks[:2])
    assert_allclose(sketched(x[:2], [d // 3]).projections, projections[:2], atol=1e-3)
    ours, true = (y / definitions.norm(y)[:, None] for y in (projections, updates))
    assert_allclose(ours @ ours.T, true @ true.T, atol=1e-5 if d < 256 else 0.2)


@pytest.mark.parametrize("scale", [1e-25, 1e-16, 1e18, 1e30])
def test_a_sketch_measures_updates_whose_squares_leave_float32(scale):
    w, *x = cloud(6, 3000) * np.float32(scale)
    lengths, along_w, *_ = ArraySource([[r] for r in x], [w], w.dtype).sketch(Projection(256))
    updates = np.array(x, float) - w
    assert_allclose(lengths, definitions.norm(updates), rtol=1e-6)
    assert_allclose(along_w, updates @ w, rtol=1e-4)


def test_a_sketch_leaves_out_the_arrays_that_are_aside():
    w, *x = cloud(8, 200_001)
    rows = [np.split(row, [7, 70]) for row in x]
    source = ArraySource(rows, np.split(w, [7, 70]), w.dtype, aside=frozenset([1]))
    updates = np.delete(np.array(x, float) - w, range(7, 70), axis=1)
    assert_allclose(source.sketch(Projection(256)).lengths, definitions.norm(updates), rtol=1e-6)


def test_distances_alone_need_no_factorisation(monkeypatch):
    """It is cubic in n."""
    monkeypatch.setattr("fedro_flwr.aggregators.engine.geometry.directions", None)
    for name in ("krum", "multi_krum", "bulyan", "caf"):
        assert_defined(name, cloud(70, 90), 15)


@pytest.mark.parametrize("rank", [1, 3, 150])
def test_the_top_direction_of_many(rank):
    x = cloud(150, rank, dtype=float) @ cloud(rank, 140, seed=1, dtype=float)
    value, vector = top_direction(x.T @ x)
    _, singular, axes = np.linalg.svd(x)
    assert_allclose([value, abs(vector @ axes[0])], [singular[0] ** 2, 1], rtol=1e-9)


def test_caf_on_many_clients():
    assert_defined("caf", cloud(100, 120), 20)


@pytest.mark.parametrize("n", [12, 80])
@pytest.mark.parametrize("far", [(1e3, 1e6, 1e9), (1e30, 1e30, -1e30), (1e60, 1e170, 1e290)])
def test_caf_with_outliers_on_several_scales(n, far):
    """The last ones' squared distances overflow."""
    x = cloud(n, 30, dtype=float)
    x[:3] = np.outer(far, x[0]) if far[0] == far[1] else x[:3] * np.array(far)[:, None]
    assert_defined("caf", x, 3)


def test_narrower_registers_give_the_same_results():
    code = (
        "import numpy as np; from fedro_flwr import aggregate\n"
        "from fedro_flwr.aggregators.engine.kernels.lanes import LANES\n"
        "x = np.random.default_rng(0).normal(size=(19, 1003)).astype('float32')\n"
        "print(LANES, *aggregate(x, 'cwtm_nnm', 4) + aggregate(x, 'krum', 4))"
    )
    lanes, *update = map(float, python(code, NUMBA_CPU_NAME="generic").split())
    x = np.random.default_rng(0).normal(size=(19, 1003)).astype("float32")
    assert lanes == 8
    assert_allclose(update, aggregate(x, "cwtm_nnm", 4) + aggregate(x, "krum", 4), atol=1e-6)
