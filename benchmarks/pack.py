"""Pack what `benchmarks.on_gpu` needs on a machine that has no network.

    python -m benchmarks.pack kit --data CIFAR10_ARCHIVE

That machine has Python, torch, NumPy, Numba, pandas and PyArrow. Bring it this clone and `kit`.
"""

import argparse
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import packages_distributions, version
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.on_gpu import TESTS

# The modules of packages that are there already, and of those that are only used if present.
_THERE = {
    "torch",
    "torchgen",
    "numpy",
    "numba",
    "llvmlite",
    "pandas",
    "pyarrow",
    "fedro_flwr",
    "__main__",
}
_OPTIONAL = ["scipy", "triton", "torchvision", "cuda", "IPython", "tensorboard", "tqdm"]
_WHAT_IS_IMPORTED = f"""
import sys
sys.modules.update(dict.fromkeys({_OPTIONAL}))
import pytest, xdist.plugin, execnet
pytest.main(["-qqq", "-n0", "--collect-only", *{TESTS}])
from fedro_flwr.commands.run import main
sys.argv = ["run", "rounds=1", "device=cpu", "out=" + sys.argv[1]]
main()
print(*(name for name, module in sys.modules.items() if module and "." not in name))
"""


def requirements(there: list[str]) -> list[str]:
    """Only what a run and the tests import, since Flower's whole list would not fit in 64 MiB."""
    with TemporaryDirectory() as out:
        said = subprocess.check_output([sys.executable, "-c", _WHAT_IS_IMPORTED, out], text=True)
    imported = said.splitlines()[-1].split()
    providers = packages_distributions() | {"google": ["protobuf"]}
    names = {k for module in {*imported} - _THERE for k in providers.get(module, ())}
    return sorted(f"{name}=={version(name)}" for name in (names | {"scikit-learn"}) - {*there})


def pack(kit: Path, data: Path, python: str, machine: str, there: list[str]) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet"]
    platforms = [f"--platform=manylinux{each}_{machine}" for each in ("2014", "_2_28", "_2_34")]
    needed = requirements(there)
    with TemporaryDirectory() as scratch:
        built, packages = Path(scratch, "built"), Path(scratch, "packages")
        # Hydra's parser is published only as source, and is pure Python.
        sources = [each for each in needed if each.startswith("antlr4")]
        subprocess.check_call([*pip, "wheel", "--no-deps", f"--wheel-dir={built}", *sources])
        options = [f"--python-version={python}", *platforms, f"--find-links={built}"]
        options += ["--no-deps", "--no-compile", f"--target={packages}"]
        subprocess.check_call([*pip, "install", *options, *needed])
        kit.mkdir(parents=True, exist_ok=True)
        with tarfile.open(kit / "packages.tar.xz", "w:xz", preset=2) as archive:
            archive.add(packages, ".", filter=_of_scikit_learn_only_the_digits)
    shutil.copyfile(data, kit / f"cifar10{''.join(data.suffixes)}")
    size = sum(file.stat().st_size for file in kit.iterdir())
    print(f"{kit} holds {len(needed)} packages and the data, {size / 2**20:.1f} MiB in all.")


def _of_scikit_learn_only_the_digits(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    is_needless = member.isfile() and member.name.startswith("./sklearn/")
    return None if is_needless and not member.name.endswith("digits.csv.gz") else member


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", type=Path)
    parser.add_argument("--data", type=Path, required=True, help="an archive of CIFAR-10")
    parser.add_argument("--python", default="3.12", help="the other machine's version")
    parser.add_argument("--machine", default="x86_64")
    parser.add_argument("--without", nargs="*", default=[], help="more packages that it has")
    args = parser.parse_args()
    pack(args.kit, args.data, args.python, args.machine, args.without)


if __name__ == "__main__":
    main()
