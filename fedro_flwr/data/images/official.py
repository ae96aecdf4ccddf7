"""The formats in which CIFAR-10, MNIST and Fashion-MNIST are published."""

import gzip
import pickle
from io import BytesIO
from typing import Any

import numpy as np

from fedro_flwr.data.files import Tree, damaged
from fedro_flwr.errors import UsageError

Split = tuple[np.ndarray, np.ndarray]  # Images and their labels.

_BATCHES = [*(f"data_batch_{k}" for k in range(1, 6)), "test_batch"]
_IDX = [f"{s}-{kind}-ubyte" for s in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]


def read_cifar(tree: Tree) -> list[Split]:
    """Read the batches of the Python or the binary version, if any. The test batch is the last."""
    batches = []
    for parts in _find(tree, _BATCHES, lambda name: name.removesuffix(".bin")):
        with damaged("/".join(parts)):
            data = tree[parts]()
            if parts[-1].endswith(".bin"):
                records = np.frombuffer(data, np.uint8).reshape(-1, 3073)
                x, y = records[:, 1:], records[:, 0]
            else:
                x, y = _unpickle_batch(data)
            batches.append((x.reshape(len(y), 3, 32, 32).transpose(0, 2, 3, 1), y))
    return batches


def read_idx(tree: Tree) -> list[Split]:
    """Read the training and the test split from IDX files, if any. The files may be gzipped."""
    arrays = []
    for parts in _find(tree, _IDX, lambda name: name.removesuffix(".gz").replace(".idx", "-idx")):
        with damaged("/".join(parts)):
            data = tree[parts]()
            data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
            if data[:4] not in (b"\0\0\x08\x01", b"\0\0\x08\x03"):
                raise ValueError("not an IDX file of bytes")
            shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
            arrays.append(np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape))
    splits = [(x[..., None], y) for x, y in zip(arrays[::2], arrays[1::2], strict=True)]
    if any(len(x) != len(y) for x, y in splits):
        raise UsageError("the IDX files in data.root hold different numbers of images and labels")
    return splits


def _find(tree: Tree, names: list[str], plain: Any) -> list[tuple[str, ...]]:
    """Return the paths of all the named files, or of none. Of two copies, the less deep wins."""
    found = {plain(parts[-1]): parts for parts in sorted(tree, key=len, reverse=True)}
    missing = [name for name in names if name not in found]
    if missing and missing != names:
        raise UsageError(f"data.root lacks {', '.join(missing)}: point it at a complete copy")
    return [] if missing else [found[name] for name in names]


class _ArraysOnly(pickle.Unpickler):
    """An unpickler for CIFAR-10's Python version, which never runs a file's own code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "ndarray": np.ndarray,
            "dtype": np.dtype,
            "_reconstruct": np.empty(0).__reduce__()[0],
            "_frombuffer": np.empty(0).__reduce_ex__(5)[0],
            "encode": str.encode,
        }
        if name not in allowed:
            raise pickle.UnpicklingError(f"{module}.{name} has no place in a CIFAR-10 batch")
        return allowed[name]


def _unpickle_batch(data: bytes) -> Split:
    try:
        batch = _ArraysOnly(BytesIO(data), encoding="latin1").load()
        batch = {k.decode() if isinstance(k, bytes) else k: v for k, v in batch.items()}
        return np.asarray(batch["data"], np.uint8), np.asarray(batch["labels"])
    except (pickle.UnpicklingError, KeyError, AttributeError, TypeError) as error:
        raise ValueError(error) from error
