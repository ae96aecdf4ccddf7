"""What the manual shows of sweeps, run on the Ray that these tests share."""

import doctest
import re
from pathlib import Path

import pytest

from fedro_flwr import lab

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorial_runs_as_one_script_and_says_what_happens(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fedro_flwr.simulation.hardware.gpu_count", lambda: 0)
    script = "\n".join(re.findall(r"```python\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL))
    script, claims = re.subn(r"print\((.*)\)  # about (.*)", r"claim(\1, \2)", script)
    small = r'\g<0>"device=cpu", "resources.max_cpus=1", '
    script = re.sub(r"lab\.(sweep|redteam)\(", small, script)

    def claim(found, stated):
        assert found == pytest.approx(stated, abs=0.06)

    exec(script, names := {"claim": claim, "__name__": "__main__"})
    accuracy = names["table"].pivot_table("accuracy", "fhat", "alpha")
    assert claims == 5
    assert accuracy.loc[0].max() < 0.2
    assert (accuracy.loc[1] - accuracy.loc[7]).tolist() == pytest.approx([0.08, 0], abs=0.03)
    assert (tmp_path / "sweeps/guess/report.html").exists()
    assert names["found"].worst_accuracy < names["found"].oracle_accuracy - 0.2


def test_the_examples_in_the_docstrings_of_lab_run(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctest.testmod(lab).failed == doctest.testmod(lab.results).failed == 0
