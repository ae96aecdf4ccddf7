"""The defences that draw noise or remember clients, in a run that is broken off."""

import pytest
from numpy.testing import assert_equal

from fedro_flwr.store.checkpoint import Checkpoint
from tests.simulation.running import run_in, settings


@pytest.mark.parametrize("rule", ["flame", "foolsgold"])
def test_a_run_with_sampling_resumes_to_the_bit(rule, tmp_path):
    given = {"n": 9, "f": 2, "fhat": "auto", "sample": 5, "local_steps": 2, "rounds": 6}
    chosen = settings(strategy=rule, **given, checkpoint_seconds=0.0)
    run_in(tmp_path / "broken", chosen, stop_after=3)
    broken, whole = (run_in(tmp_path / name, chosen) for name in ("broken", "whole"))
    assert broken.rounds == whole.rounds
    assert_equal(*(Checkpoint.read(run.path).state["server"] for run in (broken, whole)))
