"""Inputs of several arrays, padded targets, and a function's natural clients."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from fedro_flwr import lab
from fedro_flwr.data.given import NamedInputs
from fedro_flwr.errors import UsageError
from fedro_flwr.training.examples import unpacked
from fedro_flwr.training.objectives import PADDING, Classification

EXAMPLE = Path(__file__).parents[2] / "examples" / "shakespeare"


class Tagger(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.embedding = nn.Embedding(4, classes)

    def forward(self, mask, tokens):
        return self.embedding(tokens) * mask[..., None]


def sentences(rows, seed):
    """A token's tag is the token itself, but the client c has all its tags wrong."""
    rng = np.random.default_rng(seed)
    tokens, who = rng.integers(4, size=(rows, 6)), np.array([*"aabbc"] * (rows // 5))
    mask = np.arange(6) < rng.integers(1, 7, size=(rows, 1))
    tags = np.where(who[:, None] == "c", (tokens + 1) % 4, tokens)
    return {"tokens": tokens, "mask": mask}, np.where(mask, tags, PADDING), who


def run(*words, train=None, test=None, **keys):
    data = train or sentences(100, 0), test or sentences(30, 1)
    keys = {"data": data, "model": Tagger, "partition": "natural", "lr": 2, "rounds": 8} | keys
    return lab.run(*words, **keys)


def test_named_inputs_come_back_with_their_values_shapes_and_dtypes():
    rng = np.random.default_rng(0)
    given = {
        "tokens": rng.integers(2**40, size=(5, 3)),
        "mask": rng.random((5, 3, 2)) < 0.5,
        "age": rng.random(5, np.float32),
    }
    named = NamedInputs.of(given)
    for name, array in unpacked(torch.from_numpy(named.packed(given)), named).items():
        np.testing.assert_array_equal(array.numpy(), given[name], strict=True)


@pytest.mark.parametrize("stack", [False, True])
def test_each_client_is_scored_on_its_own_tokens_without_the_padding(stack):
    result, (x, y, who) = run(stack=stack), sentences(30, 1)
    assert result.metrics["clients"] == ["a", "b", "c"]
    assert result.metrics["client_sizes"] == [40, 40, 20]
    assert result.metrics["client_accuracy"] == [1, 1, 0]
    assert result.accuracy == pytest.approx(x["mask"][who != "c"].sum() / x["mask"].sum())
    assert np.array_equal(result.predict(x)[x["mask"]], x["tokens"][x["mask"]])
    assert result.model(**{k: torch.tensor(v) for k, v in x.items()}).shape == (*y.shape, 4)


def test_a_function_may_return_a_tokenised_data_set_of_hugging_face():
    datasets = pytest.importorskip("datasets", minversion="4")

    def tokenised():
        x, y, who = sentences(100, 0)
        return datasets.Dataset.from_dict(x | {"labels": y, "speaker": who})

    assert run("data.client=speaker", data=tokenised).metrics["client_accuracy"] == [1, 1, 0]


def test_a_transform_gets_the_inputs_by_name():
    def masked(x):
        return x | {"mask": torch.zeros_like(x["mask"])}

    losses = run(data=(sentences(100, 0), sentences(30, 1), masked), weight_decay=0).rounds.loss
    assert losses.iloc[-1] == pytest.approx(losses.iloc[0])


def test_a_batch_of_only_padding_teaches_nothing():
    outputs = torch.ones(2, 3, 4, requires_grad=True)
    loss = Classification(2).loss(outputs, torch.full((2, 3), PADDING))
    assert loss == 0
    assert not torch.autograd.grad(loss, outputs)[0].any()


def test_inputs_that_do_not_fit_are_refused():
    x, y, who = sentences(100, 0)
    for keys, message in [
        ({"model": "mlp"}, "named tokens, mask, so forward of model=mlp must take"),
        ({"train": (x | {"mask": x["mask"][1:]}, y, who)}, "tokens 100, mask 99"),
        ({"train": (x | {"mask": [[1], [1, 0]]}, y, who)}, "mask must hold numbers.*pad it"),
        ({"test": ({"tokens": x["tokens"]}, y, who)}, "must be arrays named tokens, mask"),
        ({"train": (x, y, who[1:])}, "for each of 100 examples"),
        ({"train": (x, y)}, "partition=natural needs"),
    ]:
        with pytest.raises(UsageError, match=message):
            run(**keys)


def test_the_example_learns_from_the_speakers_of_a_play(tmp_path, monkeypatch):
    speeches = [f"{name}:\n{'abc' * k}\n" for k in range(1, 11) for name in ("Ann", "First Bo")]
    (tmp_path / "play.txt").write_text("\n".join([*speeches, "Ghost:\nBoo\n"]))
    monkeypatch.syspath_prepend(EXAMPLE)
    keys = {"data.root": tmp_path / "play.txt", "data.least": 100, "model.width": 16}
    result = lab.run(f"experiment={EXAMPLE / 'plays.yaml'}", sample=2, rounds=4, lr=1, **keys)
    assert result.metrics["clients"] == ["Ann", "First Bo"]
    assert result.accuracy > 0.9
