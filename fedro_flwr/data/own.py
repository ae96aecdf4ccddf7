"""A user's table, arrays or data set, from files or from memory. Reading them needs no torch."""

from dataclasses import replace
from fnmatch import fnmatch
from functools import cache, lru_cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedro_flwr._util.signatures import named_parameters, takes_any_keyword
from fedro_flwr.data import limits
from fedro_flwr.data.files import damaged, walk
from fedro_flwr.data.huggingface import library
from fedro_flwr.data.options import ArrayOptions, HubOptions, TableOptions
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part
from fedro_flwr.settings.keys import keys, read

if TYPE_CHECKING:
    from fedro_flwr.data.preparation import Records
    from fedro_flwr.user_code import UserObject

Options = TableOptions | ArrayOptions

OPTIONS: dict[str, Any] = {"table": TableOptions, "arrays": ArrayOptions, "huggingface": HubOptions}
_READER_OF = dict.fromkeys([".csv", ".tsv", ".parquet", ".xlsx"], "table") | {".npz": "arrays"}
_CONTENTS = "contents"  # This option holds the data's digest, so that other data are another run.


def check_reader(name: str, root: Path | None) -> None:
    if name == "huggingface" and root and not root.is_dir():
        raise UsageError(f"data=huggingface reads a folder; put {root.name} in one of its own")
    if root and (reader := _READER_OF.get(root.suffix.lower(), name)) != name and root.is_file():
        raise UsageError(f"data={name} cannot read {root.name}; that is for data={reader}")


def checked(part: Part, root: Path | None) -> Part:
    """Return the part with its options in one spelling, and with the digest of its data."""
    options = _options(part)
    if type(options) is TableOptions and not options.label:
        raise UsageError("data=table needs data.label=, the name of the column to predict")
    digests = [_digest(_source(part, options, root), part.name)]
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
    return _read(options := _options(part), _source(part, options, root), contents)


def _source(part: Part, options: Options, root: Path | None) -> "UserObject | Path":
    """Find the data. A local copy at `root` takes the place of a name on the hub."""
    given = [each for each in (part.instance, root) if each]
    if isinstance(options, HubOptions):
        if options.dataset and not given:
            return library.by_name(options.dataset, options.subset, options.revision)
        if options.revision or (options.subset and not root):
            name = "revision" if options.revision else "subset"
            raise UsageError(f"data.{name} is for a data set that is loaded by its name")
    if len(given) != 1:
        hub = "data.dataset=, a name on the hub, or data.root=, a folder"
        wanted = hub if isinstance(options, HubOptions) else "data.root=, the file to read"
        raise UsageError(f"data={part.name} needs {wanted}, or else the data")
    return given[0]


@lru_cache(maxsize=1)
def _read(options: Options, source: "UserObject | Path", contents: str) -> "Records":
    from fedro_flwr.data.arrays import read_arrays
    from fedro_flwr.data.huggingface.read import read_data_set
    from fedro_flwr.data.table.read import read_table

    data = source if isinstance(source, Path) else source.value
    if isinstance(options, HubOptions):
        if isinstance(data, Path):
            data = library.in_folder(data, options.subset, contents)
        return read_data_set(data, options, f"{contents} {options.subset}")
    if isinstance(options, TableOptions):
        return read_table(data, options)
    return read_arrays(data, options)


def divided(part: Part) -> tuple[Part, dict[str, Any]]:
    """Take out the options that are for us, and not for the reader or the user's function."""
    ours = {"augment"} if part.name in OPTIONS else {"task"}
    if part.custom and (ours := {"augment", *keys(HubOptions)} & part.options.keys()):
        function = part.instance.value if part.instance else part.resolve()
        if callable(function):
            ours = set() if takes_any_keyword(function) else ours - {*named_parameters(function)}
    rest = {name: value for name, value in part.options.items() if name not in ours}
    return replace(part, options=rest), {k: v for k, v in part.options.items() if k in ours}


def _options(part: Part) -> Options:
    options: Options = read(
        OPTIONS[part.name], {k: v for k, v in part.options.items() if k != _CONTENTS}, "data."
    )
    return options


def _digest(file: "UserObject | Path", reader: str) -> str:
    if not isinstance(file, Path):
        return file.digest
    if reader == "huggingface" and file.is_dir():
        return _digest_of_folder(file)
    if not file.is_file():
        raise UsageError(f"data={reader} reads a file, and {file} is none")
    stat = file.stat()
    most = limits.MOST_TABLE_BYTES if reader == "table" else limits.MOST_ARRAY_BYTES
    limits.check_bytes(file.name, stat.st_size, most)
    return _digest_of_version(file, stat.st_size, stat.st_mtime_ns)


def _digest_of_folder(root: Path) -> str:
    # The library leaves the results of a user's `map` or `shuffle` beside the data.
    names = [parts for parts in walk(root) if not fnmatch(parts[-1], "cache-*.arrow")]
    with damaged(root):
        stats = {parts: root.joinpath(*parts).stat() for parts in names}
    limits.check_bytes(root.name, sum(s.st_size for s in stats.values()), limits.MOST_ARRAY_BYTES)
    digests = {
        parts: _digest_of_version(root.joinpath(*parts), stat.st_size, stat.st_mtime_ns)
        for parts, stat in stats.items()
    }
    return sha256(ascii(digests).encode()).hexdigest()


@cache
def _digest_of_version(file: Path, size: int, time: int) -> str:
    with damaged(file), file.open("rb") as stream:
        return file_digest(stream, "sha256").hexdigest()
