"""Work on two logical GPUs."""

import pytest
import ray

from fedro_flwr.cluster.pool import ActorPool, CallFailed
from fedro_flwr.settings import Execution, Resources
from tests.sweep.probe import CrashesOnCard0, FullCard0, Probe, ask
from tests.sweep.support import wait_until


@pytest.fixture(autouse=True)
def _free_cards(cluster):
    wait_until(lambda: ray.available_resources().get("GPU") == 2)


def work(kind, jobs, full="", **resources):
    """The card that did each job or else its last failure, and the warnings. Nothing is retried."""
    ends, warnings = [], []

    def attempt(job):
        try:
            ends.append((yield job.call("compute", full)))
        except CallFailed as failure:
            if failure.is_final:
                ends.append(str(failure))

    execution = Execution(resources=Resources(retries=0, **resources))
    with ActorPool.start(kind, execution, jobs, warnings.append) as pool:
        for _ in range(jobs):
            pool.add(attempt)
        pool.wait()
    return ends, warnings


def test_fractions_are_spread_over_the_cards():
    with ActorPool.start(Probe, Execution(resources=Resources(gpus=0.25)), 4) as pool:
        cards = sorted(actor["CUDA_VISIBLE_DEVICES"] for actor in ask(pool, "describe"))
    assert cards == ["0", "0", "1", "1"]


@pytest.mark.parametrize(
    ("kind", "full", "cause"),
    [(FullCard0, "", "out of memory"), (CrashesOnCard0, "", "died"), (Probe, "0", "out of memory")],
)
def test_the_other_card_does_the_work_of_a_bad_one(kind, full, cause):
    """The only actor holds all the CPUs, and Ray gives it the first card."""
    ends, (warning,) = work(kind, 4, full, cpus=4)
    assert ends == ["1"] * 4
    assert warning.startswith("GPU 0 of ")
    assert cause in warning


def test_a_job_that_fits_no_card_fails_and_no_card_is_blamed():
    ends, warnings = work(Probe, 2, full="01")
    assert ["CUDA out of memory" in end for end in ends] == [True, True]
    assert not warnings
