"""A user's table or arrays, from a file or from memory. Reading them needs no torch."""

from dataclasses import replace
from functools import lru_cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedro_flwr.data import limits
from fedro_flwr.data.files import damaged
from fedro_flwr.data.options import ArrayOptions, TableOptions
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part
from fedro_flwr.settings.keys import keys, read

if TYPE_CHECKING:
    from fedro_flwr.data.preparation import Records
    from fedro_flwr.user_code import UserObject

Options = TableOptions | ArrayOptions

OPTIONS: dict[str, Any] = {"table": TableOptions, "arrays": ArrayOptions}
_READER_OF = dict.fromkeys([".csv", ".tsv", ".parquet", ".xlsx"], "table") | {".npz": "arrays"}
_CONTENTS = "contents"  # This option holds the data's digest, so that other data are another run.


def check_reader(name: str, root: Path | None) -> None:
    if root and (reader := _READER_OF.get(root.suffix.lower(), name)) != name and root.is_file():
        raise UsageError(f"data={name} cannot read {root.name}; that is for data={reader}")


def checked(part: Part, root: Path | None) -> Part:
    """Return the part with its options in one spelling, and with the digest of its data."""
    options = _options(part)
    if isinstance(options, TableOptions) and not options.label:
        raise UsageError("data=table needs data.label=, the name of the column to predict")
    if (root is None) == (part.instance is None):
        raise UsageError(f"data={part.name} needs data.root=, the file to read, or else the data")
    digests = [part.instance.digest] if part.instance else [_digest(Path(str(root)), part.name)]
    if isinstance(options.test, str):
        options = replace(options, test=str(Path(options.test).expanduser().absolute()))
        digests.append(_digest(Path(str(options.test)), part.name))
    changed = {
        name: list(value) if isinstance(value, tuple) else value
        for name, key in keys(OPTIONS[part.name]).items()
        if (value := getattr(options, name)) != key.default
    }
    contents = sha256("".join(digests).encode()).hexdigest()[:16]
    return replace(part, options=changed | {_CONTENTS: contents})


def records_of(part: Part, root: Path | None) -> "Records":
    """Read the data. The process keeps the last result, so that a sweep's cells share it."""
    contents = checked(part, root).options[_CONTENTS]
    if part.options.get(_CONTENTS, contents) != contents:
        raise UsageError(f"{root} was changed while the command ran")
    return _read(_options(part), part.instance or root, contents)


@lru_cache(maxsize=1)
def _read(options: Options, source: "UserObject | Path", contents: str | None) -> "Records":
    from fedro_flwr.data.arrays import read_arrays
    from fedro_flwr.data.table.read import read_table

    data = source if isinstance(source, Path) else source.value
    if isinstance(options, TableOptions):
        return read_table(data, options)
    return read_arrays(data, options)


def _options(part: Part) -> Options:
    options: Options = read(
        OPTIONS[part.name], {k: v for k, v in part.options.items() if k != _CONTENTS}, "data."
    )
    return options


def _digest(file: Path, reader: str) -> str:
    if not file.is_file():
        raise UsageError(f"data={reader} reads a file, and {file} is none")
    stat = file.stat()
    most = limits.MOST_TABLE_BYTES if reader == "table" else limits.MOST_ARRAY_BYTES
    limits.check_bytes(file.name, stat.st_size, most)
    return _digest_of_version(file, stat.st_size, stat.st_mtime_ns)


@lru_cache
def _digest_of_version(file: Path, size: int, time: int) -> str:
    with damaged(file), file.open("rb") as stream:
        return file_digest(stream, "sha256").hexdigest()
