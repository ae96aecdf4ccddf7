"""Each way to train many clients gives what training them alone does, or says why it cannot."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load
from torch import nn

from fedro_flwr.models.parameters import get_arrays
from fedro_flwr.settings import Part
from fedro_flwr.simulation.engine import LocalEngine, Order, build_task
from tests.simulation.running import settings, simulate

SMALL = {"rounds": 2, "n": 6, "f": 2, "fhat": 2, "local_steps": 2}


def assert_same_model(ours, alone):
    for name, array in load(alone.model).items():
        np.testing.assert_allclose(load(ours.model)[name], array, atol=1e-5)


def test_compiled_steps_serve_poisoned_and_sampled_clients_and_leave_small_ones(monkeypatch):
    """The compiler only traces here, since making machine code takes a minute."""
    compile_, compiled = torch.compile, []

    def traced(step, **options):
        compiled.append(step)
        return compile_(step, backend="eager", **options)

    monkeypatch.setattr(torch, "compile", traced)
    given = SMALL | {"rounds": 4, "n": 12, "sample": 8, "attack": "label_flip", "momentum": 0.5}
    given |= {"sizes": "lognormal", "batch_size": 64}
    ours = simulate(stack="compiled", **given)
    assert min(ours.result["client_sizes"]) < 64
    assert (len(compiled) >= 2, ours.notes) == (True, ())
    assert_same_model(ours, simulate(stack=False, **given))


def test_a_failure_to_compile_is_said_once_and_the_run_goes_on(monkeypatch, command):
    def fail(*_, **__):
        raise OSError("no compiler\nand a long trace")

    monkeypatch.setattr(torch, "compile", fail)
    assert_same_model(simulate(stack="compiled", **SMALL), simulate(**SMALL))
    status, said, _ = command("stack=compiled rounds=3")
    assert (status, said.count("stack=compiled failed: OSError: no compiler\n")) == (0, 1)


def with_dropout(classes):
    return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, classes))


@pytest.mark.parametrize(("stack", "notes"), [(False, 0), ("auto", 1), ("compiled", 2)])
def test_a_users_model_keeps_the_general_path(stack, notes):
    run = simulate(model=f"{__name__}.with_dropout", stack=stack, **SMALL)
    assert (run.result["status"], len(run.notes)) == ("finished", notes)
    assert not notes or "cannot be stacked" in run.notes[0]


@pytest.mark.parametrize("precision", ["full", "mixed"])
@pytest.mark.parametrize("norm", [True, False])
def test_the_short_cut_for_our_mlp_gives_the_bits_of_vmap(norm, precision, monkeypatch):
    given = {"model": Part("mlp", {"norm": norm}), "precision": precision, "stack": True}
    direct = simulate(**given, **SMALL).model
    monkeypatch.setattr("fedro_flwr.training.stacked.Perceptron", None)
    assert simulate(**given, **SMALL).model == direct


@pytest.mark.parametrize("model", ["mlp", "cnn"])
@pytest.mark.parametrize("precision", ["full", "mixed"])
def test_the_precision_holds_in_every_layer_of_a_stack(model, precision, monkeypatch):
    monkeypatch.setattr(
        "fedro_flwr.training.stacked.Perceptron", None
    )  # its short cut calls no layer
    s, seen = settings(model=model, precision=precision, stack=True, **SMALL), set()
    engine = LocalEngine(s, task := build_task(s))

    def look(layer, _, output):
        if isinstance(layer, nn.Conv2d | nn.Linear):
            seen.add((output.dtype, torch.backends.cudnn.allow_tf32))

    with nn.modules.module.register_module_forward_hook(look):
        engine.train(1, get_arrays(task.model), [Order(0), Order(1)])
    assert seen == {(torch.bfloat16, True) if precision == "mixed" else (torch.float32, False)}
    assert torch.backends.cudnn.allow_tf32
    assert (engine.notes, engine._stacking.size > 1) == ((), True)


@pytest.mark.parametrize("steps", [1, 16, 35])
def test_a_stack_reports_each_clients_own_mean_loss(steps):
    def losses(stack):
        s = settings(n=3, f=0, fhat=0, local_steps=steps, stack=stack, alpha=0.1)
        w = get_arrays((task := build_task(s)).model)
        return [each.loss for each in LocalEngine(s, task).train(1, w, [*map(Order, range(3))])]

    assert losses(True) == pytest.approx(losses(False), rel=1e-4)
