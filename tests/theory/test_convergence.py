import math

import pytest

from fedro_flwr.errors import UsageError
from fedro_flwr.theory.convergence import (
    gap_ceiling,
    gap_floor,
    gradient_ceiling,
    gradient_floor,
    runaway_floor,
    step_size,
)


def test_floors():
    assert runaway_floor(11, n=16, f=4, fhat=3) == 1
    assert gradient_floor(n=16, f=4, fhat=6, G=3) == 9
    assert gap_floor(n=16, f=4, fhat=6, G=3, mu=2) == 9 / 4


def test_step_sizes():
    # c' is 48 at κ = 6, and 4√2 for κ up to 1/12.
    assert step_size(6, L=2, H=5, T=1000) == pytest.approx(1 / (48 * 2 * 5 * 10))
    assert step_size(6, L=2, H=5, T=16, beta=0.25) == pytest.approx(1 / (48 * 2 * 5 * 8))
    assert step_size(0, L=1, H=1, T=1) == pytest.approx(32**-0.5)


def test_ceilings():
    assert gradient_ceiling(6, 2, 5, 1000, G=3, gap=0.5) == pytest.approx(38.49 + 4860)
    assert gap_ceiling(6, 2, 16, 0.25, G=3, mu=1.5, gap=7) == pytest.approx(
        7 * math.exp(-1 / 256) + 3 / 64 + 1620
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: step_size(math.inf, 1, 1, 1), "here it is inf"),
        (lambda: step_size(None, 1, 1, 1), "here it is unknown"),
        (lambda: step_size(1, 0, 1, 1), "L must be"),
        (lambda: step_size(1, 1, 1, 1, beta=1), "beta must"),
        (lambda: gradient_floor(n=16, f=4, fhat=3, G=1), "needs f ≤ fhat"),
        (lambda: runaway_floor(1, n=16, f=4, fhat=4), "needs fhat < f"),
    ],
)
def test_outside_a_theorem(call, message):
    with pytest.raises(UsageError, match=message):
        call()
