"""Opens a data set with its own library. Both libraries are optional, and slow to import."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import lru_cache
from hashlib import sha256
from importlib import import_module
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from fedro_flwr._util.files import cache_folder
from fedro_flwr._util.words import shorten
from fedro_flwr.data import limits
from fedro_flwr.errors import UsageError, require
from fedro_flwr.user_code import UserObject

_CLASSES = {
    "datasets": ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict"),
    "flwr_datasets": ("FederatedDataset",),
}


class Split(NamedTuple):
    parts: list[Any]  # One Dataset, or one for each client.
    clients: tuple[str, ...] = ()  # The clients' names, if a partitioner has divided the split.


def is_data_set(value: Any) -> bool:
    """Tell whether a value is an object of either library, without importing them."""
    loaded = ((sys.modules.get(module), names) for module, names in _CLASSES.items())
    return any(isinstance(value, getattr(m, name, ())) for m, names in loaded for name in names)


def handed_over(data: Any) -> UserObject:
    """Return the splits, with a digest of the fingerprints that the library keeps of them."""
    splits = _splits(data)
    marks = {name: [part._fingerprint for part in each.parts] for name, each in splits.items()}
    return UserObject(splits, sha256(repr(marks).encode()).hexdigest()[:16])


@lru_cache(maxsize=1)
def by_name(name: str, subset: str | None, revision: str | None) -> UserObject:
    # The library would take a bare name for one of its own readers, and one of those unpickles.
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or Path(name).exists():
        raise UsageError(
            f"data.dataset must be a name on the hub, such as uoft-cs/cifar100, not {name!r}; "
            "give a local folder as data.root"
        )
    with _library(name) as datasets:
        builder = datasets.load_dataset_builder(name, subset, revision=revision)
        limits.check_bytes(name, builder.info.dataset_size or 0, limits.MOST_ARRAY_BYTES)
        builder.download_and_prepare()
        return handed_over(builder.as_dataset())


def in_folder(root: Path, subset: str | None, digest: str) -> dict[str, Split]:
    """Open what `save_to_disk` wrote, or a copy of a repository. `digest` covers its files."""
    with _library(root) as datasets:
        if (root / "dataset_dict.json").exists() or (root / "state.json").exists():
            if subset:
                raise UsageError(f"{root} holds one subset only, so leave out data.subset")
            return _splits(datasets.load_from_disk(str(root)))
        # The library's own cache goes by names and times, and could miss a change.
        cache = cache_folder() / f"huggingface-{digest}"
        builder = datasets.load_dataset_builder(str(root), subset, cache_dir=str(cache))
        if builder.name == "csv":  # This reader would take "1,5" or "?" for a category.
            raise UsageError(f"{root} holds CSV files; give one of them to data=table")
        builder.download_and_prepare()
        return _splits(builder.as_dataset())


def _splits(data: Any) -> dict[str, Split]:
    divided = {}
    if hasattr(data, "load_partition"):
        # The methods of the FederatedDataset itself would send telemetry.
        with _library("the FederatedDataset"):
            divided = {name: _divided(each) for name, each in data.partitioners.items()}
        data = data._dataset
    whole = data if isinstance(data, dict) else {"train": data}
    for each in whole.values():
        if not hasattr(each, "_fingerprint"):
            raise UsageError("a data set that streams cannot be divided; leave out streaming=True")
        if each.format["type"] == "custom":
            raise UsageError("with_transform is not applied here; use map, or data.augment")
        limits.check_bytes("the data set", each.data.nbytes, limits.MOST_ARRAY_BYTES)
    return {str(name): divided.get(name, Split([each])) for name, each in whole.items()}


def _divided(partitioner: Any) -> Split:
    numbers, parts, tables = range(partitioner.num_partitions), [], dict[Any, Any]()
    for part in map(partitioner.load_partition, numbers):
        # Each part has its own index of the whole table, and FEMNIST's would take gigabytes.
        part._data = tables.setdefault(_memory_of(part.data), part.data)
        parts.append(part)
    names = getattr(partitioner, "partition_id_to_natural_id", numbers)
    return Split(parts, tuple(str(names[k]) for k in numbers))


def _memory_of(table: Any) -> tuple[Any, ...]:
    """Return a table's length and where its columns begin, which only its copies share."""
    firsts = [chunk for column in table.columns for chunk in column.slice(0, 1).chunks]
    places = [(c.offset, buffer.address) for c in firsts for buffer in c.buffers() if buffer]
    return len(table), *places


@contextmanager
def _library(what: object) -> Iterator[Any]:
    """Yield the library with its telemetry off, and turn any of its failures into one line."""
    require("datasets", extra="huggingface")
    datasets = import_module("datasets")
    if int(datasets.__version__.partition(".")[0]) < 4:
        raise UsageError("datasets before 4.0 may run a data set's code; pip install -U datasets")
    # The user may have imported the libraries already, so variables would come too late.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    vars(import_module("huggingface_hub.constants"))["HF_HUB_DISABLE_TELEMETRY"] = True
    try:
        # Only a terminal gets the library's progress bars.
        with redirect_stderr(sys.stderr if sys.stderr.isatty() else StringIO()):
            yield datasets
    except UsageError:
        raise
    except Exception as error:
        is_wrapper = isinstance(error, datasets.exceptions.DatasetGenerationError)
        cause = (is_wrapper and error.__cause__) or error
        line = " ".join(str(cause).split()) or f"a file may be empty ({type(cause).__name__})"
        line = line.partition(" Example of usage")[0].replace("Config name", "data.subset")
        raise UsageError(f"cannot load {what}: {shorten(line, 400)}") from error
