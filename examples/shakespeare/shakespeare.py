"""Each speaker of Shakespeare's plays is a client, and the model predicts the next character."""

import re
from collections import defaultdict
from pathlib import Path
from unicodedata import normalize

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

CHARACTERS = 128  # A token is a character's ASCII code.
PADDING = -100  # A target with this value counts in neither the loss nor the accuracy.

Split = tuple[dict[str, Tensor], Tensor, list[str]]


def data(root: Path, length: int = 64, least: int = 2000) -> tuple[Split, Split]:
    """Keep the speakers with over `least` characters, and test on the last fifth of their text."""
    train, test = [], []
    for speaker, speeches in read_speeches(root).items():
        if sum(map(len, speeches)) > least:
            # A piece has one spare character, since its targets are its inputs shifted by one.
            pieces = [
                (speaker, speech[at : at + length + 1])
                for speech in speeches
                for at in range(0, len(speech) - 1, length)
            ]
            cut = len(pieces) * 4 // 5
            train += pieces[:cut]
            test += pieces[cut:]
    if not train:
        raise ValueError(f"{root} has no speaker with over {least} characters")
    return padded(train, length), padded(test, length)


def read_speeches(file: Path) -> dict[str, list[str]]:
    """A speech begins with a line such as "ROMEO:", and ends at an empty line."""
    speeches, text = defaultdict(list), normalize("NFKC", file.read_text("utf-8-sig"))
    for paragraph in re.split(r"\n\s*\n", text.strip()):
        heading, *lines = (line.strip() for line in paragraph.split("\n"))
        if heading.endswith(":") and lines:
            speeches[heading[:-1]].append("\n".join(lines) + "\n")
    return speeches


def padded(pieces: list[tuple[str, str]], length: int) -> Split:
    tokens = torch.zeros(len(pieces), length, dtype=torch.int64)
    targets = torch.full_like(tokens, PADDING)
    for row, (_, text) in enumerate(pieces):
        codes = torch.tensor([*text.encode("ascii", "replace")])
        tokens[row, : len(text) - 1], targets[row, : len(text) - 1] = codes[:-1], codes[1:]
    inputs = {"tokens": tokens, "mask": targets != PADDING}
    return inputs, targets, [speaker for speaker, _ in pieces]


class NextCharacter(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.embedding = nn.Embedding(CHARACTERS, 32)
        self.recurrent = nn.GRU(32, width, batch_first=True)
        self.head = nn.Linear(width, CHARACTERS)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """The arguments have the names of the inputs. The mask lets the GRU skip the padding."""
        lengths = mask.sum(1).cpu()
        packed = pack_padded_sequence(self.embedding(tokens), lengths, True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.recurrent(packed)[0], True, total_length=mask.size(1))
        return self.head(states)
