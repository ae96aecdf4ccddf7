import os
import signal
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load

from fedro_flwr.settings import Part
from fedro_flwr.simulation.loop import Simulation
from fedro_flwr.simulation.ray_engine import ray_engine
from tests.simulation import own_clients
from tests.sweep.support import small


def finish(simulation):
    while (progress := simulation.advance()).result is None:
        pass
    return load(progress.model)


def test_agrees_with_the_local_engine_and_survives_a_death(cluster, tmp_path):
    settings = small(witness=str(tmp_path))
    local = finish(Simulation(settings))
    with ray_engine(settings) as engine:
        unbroken = finish(Simulation(settings, engine=engine))
        simulation = Simulation(settings, engine=engine)
        simulation.advance()
        actors = {int(file.name) for file in tmp_path.iterdir()} - {os.getpid()}
        for actor in actors:
            os.kill(actor, signal.SIGKILL)
        broken = finish(simulation)
    assert actors
    for name, weights in local.items():
        np.testing.assert_allclose(unbroken[name], weights, atol=1e-5)
        np.testing.assert_array_equal(broken[name], unbroken[name])


def test_client_classes_take_their_state_to_any_actor(cluster):
    classes = {
        "client": Part(f"{own_clients.__name__}.Restless"),
        "attack": Part("optimised_trigger"),
    }
    settings = replace(small(), n=5, f=2, **classes)
    local = finish(Simulation(settings))
    with ray_engine(settings) as engine:
        remote = finish(Simulation(settings, engine=engine))
    for name, weights in local.items():
        np.testing.assert_allclose(remote[name], weights, atol=1e-4)


def test_a_client_s_exception_reaches_the_driver(cluster):
    settings = small(fault="raise in training", resources={"max_cpus": 1})
    with pytest.raises(Exception, match="the gears are jammed") as locally:
        finish(Simulation(settings))
    with ray_engine(settings) as engine, pytest.raises(locally.type) as remotely:
        finish(Simulation(settings, engine=engine))
    assert str(remotely.value) == str(locally.value)
