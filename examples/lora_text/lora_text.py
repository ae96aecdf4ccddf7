"""Federated fine-tuning with LoRA: a frozen sentence encoder learns the intents of BANKING77.

Only the adapters and the head can be trained, so only they travel, and no attack reaches the rest.
"""

from pathlib import Path

import pandas as pd
import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def data(root: Path, encoder: str = ENCODER, tokens: int = 24) -> list[tuple[Tensor, list[str]]]:
    """`root` holds train.csv and test.csv, each with the columns text and category."""
    tokenizer = AutoTokenizer.from_pretrained(encoder)

    def read(name: str) -> tuple[Tensor, list[str]]:
        table = pd.read_csv(root / name, dtype=str, keep_default_na=False)
        encoded = tokenizer([*table.text], padding="max_length", truncation=True, max_length=tokens)
        return torch.tensor(encoded["input_ids"]), [*table.category]

    return [read("train.csv"), read("test.csv")]


class Classifier(nn.Module):
    """A linear head on the mean of the tokens. The attention of the last `layers` gets adapters."""

    def __init__(
        self, classes: int, encoder: str = ENCODER, rank: int = 4, layers: int = 2
    ) -> None:
        super().__init__()
        frozen = AutoModel.from_pretrained(encoder, add_pooling_layer=False)
        depth, width = frozen.config.num_hidden_layers, frozen.config.hidden_size
        adapters = LoraConfig(
            r=rank,
            lora_alpha=rank,
            target_modules=["query", "value"],
            layers_to_transform=[*range(depth)][-layers:],
        )
        self.encoder, self.padding = (
            inject_adapter_in_model(adapters, frozen),
            frozen.config.pad_token_id,
        )
        self.norm, self.head = (
            nn.LayerNorm(width, elementwise_affine=False),
            nn.Linear(width, classes),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        present = tokens != self.padding
        states = self.encoder(tokens, attention_mask=present).last_hidden_state
        mean = (states * present[..., None]).sum(1) / present.sum(1, keepdim=True)
        return self.head(self.norm(mean))
