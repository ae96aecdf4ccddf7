"""Check and measure a GPU: its tests, `benchmarks.gpu`, and four cells of the paper's Table 3.

    python -m benchmarks.on_gpu kit

`kit` comes from `benchmarks.pack`. Each call stops after `--seconds`, writes results.md, and the
next goes on from there. Further words are keys for the cells.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from time import monotonic

TESTS = [
    "tests/aggregators/test_arrays.py",
    "tests/training/test_training.py",
    "tests/simulation/test_loop.py",
]
# (f, f̂) at α = 0.1, and the paper's accuracy in percent.
CELLS = {(0, 0): 65.61, (0, 7): 43.38, (4, 4): 54.58, (4, 3): 11.46}


class Session:
    def __init__(self, kit: Path, work: Path, seconds: float) -> None:
        self._work, self._end = work, monotonic() + seconds
        if not (packages := work / "packages").exists():
            with tarfile.open(kit / "packages.tar.xz") as archive:
                archive.extractall(work / "unpacking", filter="data")
            (work / "unpacking").rename(packages)
        self._variables = os.environ | {"PYTHONPATH": str(packages), "FLWR_TELEMETRY_ENABLED": "0"}

    def run(self, name: str, *words: str) -> str:
        """What the module has printed. One that has ended once is not run again."""
        done, log = self._work / f"{name}.txt", self._work / f"{name}.log"
        if not done.exists() and (left := self._end - monotonic()) > 0:
            with log.open("w") as out, suppress(subprocess.TimeoutExpired):
                command, streams = [sys.executable, "-m", *words], {"stdout": out, "stderr": out}
                if subprocess.run(command, env=self._variables, timeout=left, **streams).returncode:
                    return f"Failed, and tried again by the next call:\n{log.read_text()[-6000:]}"
                log.rename(done)
        return done.read_text() if done.exists() else "Not finished yet."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/on_gpu"))
    parser.add_argument("--out", type=Path, default=Path("runs/on_gpu/results.md"))
    parser.add_argument("--seconds", type=float, default=540)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("keys", nargs="*")
    args = parser.parse_intermixed_args()
    if on_cpu := args.device == "cpu":  # a rehearsal, for which compiling would take minutes
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
    session = Session(args.kit, args.work.absolute(), args.seconds)

    tests = ["-q", "-n0", "-k", "cuda or gpu", *TESTS]
    small = ["--device=cpu", "--model=mlp", "--clients=2", "--steps=1"] if on_cpu else []
    sections = {
        "Tests": f"```\n{session.run('tests', 'pytest', *tests)}\n```",
        "Speed": session.run("speed", "benchmarks.gpu", *small),
        "Table 3 at α = 0.1": "| f | f̂ | Ours | The paper | Seconds | Path |\n" + "|--:" * 6 + "|",
    }
    common = ["experiment=paper", "alpha=0.1", "precision=mixed", "eval_every=50"]
    common += [f"device={args.device}", f"data.root={next(args.kit.glob('cifar10*'))}", *args.keys]
    for (f, fhat), published in CELLS.items():
        keys = [*common, f"f={f}", f"fhat={fhat}", f"out={(out := args.work / f'{f}-{fhat}')}"]
        said = session.run(out.name, "fedro_flwr.run", *keys)
        line = f"| {f} | {fhat} | {' '.join(said.split())[-300:]} | {published} | | |"
        if "status: finished" in said:
            result = json.loads((out / "result.json").read_text())
            ours, path = f"{100 * result['accuracy']:.2f}", result.get("stack", "")
            line = f"| {f} | {fhat} | {ours} | {published} | {result['seconds']:.0f} | {path} |"
        sections["Table 3 at α = 0.1"] += f"\n{line}"
    text = "".join(f"## {title}\n\n{body}\n\n" for title, body in sections.items())
    args.out.write_text(text, "utf-8")
    print(text)


if __name__ == "__main__":
    main()
