"""The source behind an import path: whether it has changed, and how to load it afresh."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec, resolve_name
from pathlib import Path

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_INSTALLED = {"site-packages", "dist-packages"}


def digest(target: str) -> str:
    """A digest of the code that `target` may run. The target must have been imported.

    It covers the target's module and the user's other modules that this one imports. Functions and
    classes that the target never mentions do not count, nor do comments, docstrings and layout.
    """
    module, name = _split(target)
    trees = _sources(module, only=name)
    return sha256("\n".join(map(ast.unparse, trees.values())).encode()).hexdigest()[:16]


def forget(targets: Iterable[str]) -> None:
    """Have the next import run the user's modules again, so that their globals start afresh."""
    for target in targets:
        module, _ = _split(target)
        for name in _sources(module):
            if is_users(name) and name != "__main__" and name in sys.modules:
                del sys.modules[name]
                package, _, attribute = name.rpartition(".")
                # `from package import module` would otherwise still find the old module.
                with suppress(KeyError):
                    del vars(sys.modules[package])[attribute]


def _split(target: str) -> tuple[str, str]:
    """The longest start of `target` that is a module, and the name that follows it."""
    parts = target.replace(":", ".").split(".")
    end = max((k for k in range(1, len(parts)) if ".".join(parts[:k]) in sys.modules), default=1)
    return ".".join(parts[:end]), "".join(parts[end : end + 1])


def _sources(first: str, only: str | None = None) -> dict[str, ast.Module]:
    trees, waiting = dict[str, ast.Module](), [first]
    while waiting:
        name = waiting.pop()
        if name not in trees and (file := _file(name)) and (name == first or is_users(name)):
            with suppress(SyntaxError):  # Running the module will report the error.
                trees[name] = tree = _without_docstrings(ast.parse(file.read_bytes()))
                if name == first and only:
                    tree.body = _mentioned(tree.body, only)
                package = name if file.stem == "__init__" else name.rpartition(".")[0]
                waiting += sorted(_imports(tree, package))
    return trees


def _file(module: str) -> Path | None:
    """A module's source, found without running it: a function may import it only when called."""
    top, *rest = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    bases = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()]
    files = [file for base in bases for file in (base / "__init__.py", base.with_suffix(".py"))]
    files = files if rest else [Path(spec.origin or "")]
    return next((file for file in files if file.suffix == ".py" and file.is_file()), None)


def is_users(module: str) -> bool:
    """Whether a module is the user's own, and not Python's, ours, or an installed package's."""
    if (top := module.partition(".")[0]) in (*sys.stdlib_module_names, "fedro_flwr"):
        return False
    file = getattr(sys.modules.get(top), "__file__", None) or _file(module)
    return _INSTALLED.isdisjoint(Path(file or "").parts)


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                yield from [origin, *(f"{origin}.{alias.name}" for alias in node.names)]


def _mentioned(body: list[ast.stmt], name: str) -> list[ast.stmt]:
    """A module's statements, without the definitions that neither `name` nor the rest uses."""
    unused = [node for node in body if isinstance(node, _Definition) and not node.decorator_list]
    while True:
        used = [node for node in body if node not in unused]
        names = {each.id for node in used for each in ast.walk(node) if isinstance(each, ast.Name)}
        if not (reached := [node for node in unused if node.name in {name, *names}]):
            return used
        unused = [node for node in unused if node not in reached]


def _without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, _Definition | ast.Module) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree
