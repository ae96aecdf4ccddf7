"""The actor that simulates cells. It touches no run folder, so it may be on any machine."""

from fedro_flwr.settings import Settings
from fedro_flwr.simulation.parts import check_unedited, forget_earlier_runs
from fedro_flwr.store.checkpoint import Checkpoint, Progress

REPORT_SECONDS = 2.0


class Worker:
    def prepare(self, threads: int) -> bool:
        # Imported here, because the driver has no use for torch.
        from fedro_flwr.simulation.hardware import gpu_count
        from fedro_flwr.simulation.loop import Simulation
        from fedro_flwr.simulation.process import tune_process

        tune_process(threads)
        self._simulate = Simulation
        return gpu_count() > 0

    def begin(self, settings: Settings, checkpoint: Checkpoint | None) -> Progress:
        vars(self).pop("_simulation", None)  # the last cell's memory is freed first
        forget_earlier_runs(settings)
        self._simulation = self._simulate(settings, checkpoint)
        check_unedited(settings)
        self._seconds = min(REPORT_SECONDS, settings.execution.checkpoint_seconds)
        return self.advance()

    def advance(self) -> Progress:
        return self._simulation.advance(self._seconds)
