"""examples/lora_text, on a tiny random encoder."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from fedro_flwr import lab
from fedro_flwr.store.checkpoint import Checkpoint

EXAMPLE = Path(__file__).parents[1] / "examples" / "lora_text"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "card", "lost", "rate", "my"]


def test_only_the_adapters_and_the_head_travel(tmp_path, monkeypatch):
    pytest.importorskip("peft")
    from transformers import BertConfig, BertModel

    shape = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    encoder = BertModel(BertConfig(vocab_size=len(WORDS), num_hidden_layers=2, **shape))
    encoder.save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    texts = pd.DataFrame({"text": ["my card\nlost", "my rate"], "category": ["card", "rate"]})
    for name in ("train", "test"):
        pd.concat([texts] * 20).to_csv(tmp_path / f"{name}.csv", index=False)

    monkeypatch.syspath_prepend(EXAMPLE)
    keys = {"data.root": tmp_path, "data.encoder": tmp_path, "model.encoder": tmp_path}
    keys |= {"n": 5, "f": 1, "fhat": 1, "rounds": 4, "lr": 0.05, "partition": "iid"}
    result = lab.run(f"experiment={EXAMPLE / 'lora.yaml'}", out=tmp_path / "run", **keys)
    assert result.accuracy == 1

    travelling = Checkpoint.read(tmp_path / "run").state["server"]["model"].values()
    assert sum(x.size for x in travelling) == 2 * 2 * 2 * 4 * 16 + 2 * 17
    final = result.model.encoder.embeddings.word_embeddings.weight
    assert torch.equal(final, encoder.embeddings.word_embeddings.weight)
