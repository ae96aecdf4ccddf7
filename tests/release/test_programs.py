"""Programs written against a release keep working, and get the same results within rounding."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

RELEASED = json.loads(Path(__file__).with_name("0.1.0.json").read_text())
SIGNATURES = [key for key in RELEASED if key.startswith("signatures")]

# Keys that had no effect on these commands, and so no longer name their folders.
NOW_IDLE = {"missing=honest": "missing", "schedule=theorem5_pl": "lr"}


@pytest.fixture(scope="module")
def today(tmp_path_factory, pytestconfig):
    file = tmp_path_factory.mktemp("probes") / "today.json"
    command = [sys.executable, "-m", "tests.release.probes", file]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True, stdout=subprocess.DEVNULL)
    return json.loads(file.read_text())


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_call_that_worked_still_does(today, name):
    def positional(parameters):
        return [each for each in parameters if each[1].startswith("POSITIONAL")]

    old, new = RELEASED[name], today[name]
    assert positional(new)[: len(positional(old))] == positional(old)
    assert all(each in new for each in old)
    added = [each for each in new if each not in old]
    assert all(default != "required" or kind.startswith("VAR") for _, kind, default in added)


def assert_holds(new, old, rel, where):
    """`new` has all that `old` had. It may have more keys."""
    if isinstance(old, dict):
        assert new.keys() >= old.keys() and bool(new) == bool(old), where
        for key in old:
            assert_holds(new[key], old[key], rel, f"{where}: {key}")
    elif isinstance(old, list):
        for ours, theirs in zip(new, old, strict=True):
            assert_holds(ours, theirs, rel, where)
    elif isinstance(old, float):
        slack = 0.003 if where.endswith("accuracy") else 1e-7  # one image of the 364
        assert new == pytest.approx(old, rel=rel, abs=slack, nan_ok=True), where
    else:
        assert new == old, where


@pytest.mark.parametrize("name", [key for key in RELEASED if key not in SIGNATURES])
def test_results_are_the_same(today, name):
    # Training in float32 gathers rounding, and each kind of CPU rounds in its own way.
    rel = {"commands": 5e-3, "flower": 1e-5}.get(name.partition(":")[0], 1e-9)
    for key in (key for word, key in NOW_IDLE.items() if word in name):
        del RELEASED[name]["folder"], RELEASED[name]["settings"][key]
    if "centered_clipping" in name and "opt_alie" in name:
        # Past the radius of clipping every scale harms alike, and rounding picks one of them.
        del RELEASED[name]["last round"]["byzantine_share"]
    assert_holds(today[name], RELEASED[name], rel, name)
