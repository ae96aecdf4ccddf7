"""The model and the data: scikit-learn's digits, which need no download."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))


def load_part(part: int, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Parts 0 to nodes - 1 are the nodes' data. Part `nodes` is the server's test set."""
    x, y = load_digits(return_X_y=True)
    own = np.random.default_rng(0).permutation(len(y))[part :: nodes + 1]
    return (x[own] / 16).astype(np.float32), y[own]
