"""What a run of an earlier format must keep when it is converted."""

import shutil
from pathlib import Path

from fedro_flwr.store.checkpoint import Checkpoint
from fedro_flwr.store.reading import Run
from tests.release import test_format1, test_format3


def test_a_server_of_format_1_goes_on_counting_its_rounds(command):
    shutil.copytree(test_format1.STORED / "quadratic", "run")
    assert command(f"{test_format1.RUNS['quadratic'][0]} rounds=3 out=run")[0] == 0
    checkpoint = Checkpoint.read(Path("run"))
    assert checkpoint.state["server"]["round"] == checkpoint.round == 3


def test_a_correction_survives_the_loss_of_the_config(tmp_path):
    run = shutil.copytree(test_format3.STORED / "trust", tmp_path / "run")
    (run / "config.yaml").write_text("")
    assert "an earlier rule of the name trust" in Run.open(run).corrections[0]
