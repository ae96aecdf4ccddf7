"""The files of a local copy, whether it is a folder or an archive."""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from fedro_flwr.errors import UsageError

Tree = dict[tuple[str, ...], Callable[[], bytes]]
"""A function that reads each file, under the parts of its relative path. The paths are sorted."""


def read_tree(root: Path) -> Tree:
    """List the files that are not hidden. An archive is read into memory, never onto disk."""
    if root.is_dir():
        return {parts: root.joinpath(*parts).read_bytes for parts in walk(root)}
    with damaged(root):
        if zipfile.is_zipfile(root):
            with zipfile.ZipFile(root) as zipped:
                files = {m.filename: zipped.read(m) for m in zipped.infolist() if not m.is_dir()}
        else:
            with tarfile.open(root) as tar:
                files = {m.name: f.read() for m in tar if m.isfile() and (f := tar.extractfile(m))}
    by_parts = sorted((Path(name).parts, data) for name, data in files.items())
    return {parts: data.__bytes__ for parts, data in by_parts if all(map(_visible, parts))}


def fingerprint(root: Path, times: bool = False, suffixes: tuple[str, ...] = ("",)) -> str:
    """Hash the files' names, sizes and perhaps times. Moving `root` does not change the hash."""
    if not root.exists():
        raise UsageError(f"data.root={root} does not exist")
    digest = sha256()
    wanted = [parts for parts in walk(root) if parts[-1].lower().endswith(suffixes)]
    for parts in wanted if root.is_dir() else [()]:
        with damaged(root):
            stat = root.joinpath(*parts).stat()
        digest.update(ascii((parts, stat.st_size, times and stat.st_mtime_ns)).encode())
    return digest.hexdigest()[:16]


@contextmanager
def damaged(what: object) -> Iterator[None]:
    """Turn a reader's many ways of failing into one error that names the file."""
    try:
        yield
    except UsageError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        zlib.error,
        lzma.LZMAError,
        tarfile.TarError,
        zipfile.BadZipFile,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"cannot read {what}, which may be truncated or damaged ({cause}). "
            "Point data.root= at a complete local copy"
        ) from error


def walk(root: Path) -> list[tuple[str, ...]]:
    """List the files below a folder that are not hidden, each as the parts of its path."""
    found = []
    for folder, folders, files in os.walk(root, followlinks=True):
        folders[:] = filter(_visible, folders)
        above = Path(folder).relative_to(root).parts
        found += [(*above, name) for name in files if _visible(name)]
    return sorted(found)


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "Thumbs.db", "desktop.ini")


def unpacked_size(archive: Path) -> int:
    """Return the size that a zip file declares for its contents, without unpacking them."""
    with damaged(archive), zipfile.ZipFile(archive) as zipped:
        return sum(member.file_size for member in zipped.infolist())
