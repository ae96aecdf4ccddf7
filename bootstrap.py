"""Run or test a fresh clone with nothing but Python 3.11, 3.12 or 3.13.

    python bootstrap.py run strategy=krum_nnm fhat=5   (or: redteam, report, advise, predict, admin)
    python bootstrap.py test

The first call makes .venv and installs the project there; later calls find it ready.
"""

import os
import signal
import subprocess
import sys
import venv
from hashlib import sha256
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
COMMANDS = "run", "redteam", "report", "advise", "predict", "admin"
MODULES = {name: f"fedro_flwr.{name}" for name in COMMANDS} | {"test": "pytest"}


def install() -> None:
    stamp = VENV / "installed"
    wanted = sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {VENV}. This happens once, and takes a few minutes.", flush=True)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    # Python compiles what it imports anyway; compiling all of torch and Ray would take a minute.
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--no-compile"]
    if subprocess.call([*pip, "--editable", f"{ROOT}[dev]"]):
        sys.exit("error: pip could not install the project; its message is above")
    stamp.write_text(wanted)


def main(words: list[str]) -> int:
    if not words or words[0] not in MODULES:
        sys.exit(__doc__)
    if not (3, 11) <= sys.version_info < (3, 14):
        sys.exit("error: fedro-flwr needs Python 3.11, 3.12 or 3.13")
    install()
    if words[0] == "test":
        os.chdir(ROOT)
    command = [str(PYTHON), "-m", MODULES[words[0]], *words[1:]]
    if os.name == "nt":
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command to handle
        return subprocess.call(command)
    return os.execv(PYTHON, command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
