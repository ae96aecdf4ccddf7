from dataclasses import replace

from fedro_flwr.settings import Execution, Part, Settings
from fedro_flwr.simulation.loop import Simulation
from fedro_flwr.store.reading import Run
from fedro_flwr.store.writing import RunFolder


def settings(**given):
    """Settings without Hydra's tenth of a second. Names stand for parts."""
    execution = {
        key: given.pop(key) for key in list(given) if key in Execution.__dataclass_fields__
    }
    for key in ("strategy", "attack", "client", "data", "model"):
        if isinstance(given.get(key), str):
            given[key] = Part(given[key])
    return replace(
        Settings(**{"weights": "equal"} | given),
        execution=Execution(**{"device": "cpu"} | execution),
    )


def simulate(**given):
    """The Progress of a whole run."""
    return Simulation(settings(**given)).advance(float("inf"))


def run_in(path, chosen, stop_after=None):
    """Run or resume in a folder, as the command does, and perhaps break off."""
    with RunFolder.claim(path, chosen) as folder:
        simulation = Simulation(chosen, folder.checkpoint())
        while True:
            folder.record(progress := simulation.advance())
            if progress.result or progress.rows[-1]["round"] == stop_after:
                return Run.open(path)
