"""The actor that simulates cells. It touches no run folder, so it may be on any machine."""

from dataclasses import replace

from fedro_flwr.settings import Settings
from fedro_flwr.simulation.process import loading, tune_process
from fedro_flwr.store.checkpoint import Checkpoint, Progress

REPORT_SECONDS = 2.0


class Worker:
    def prepare(self, threads: int) -> str | None:
        tune_process(threads)
        with loading():  # These are imported here, because the driver has no use for torch.
            from fedro_flwr.simulation.baselines import baselines
            from fedro_flwr.simulation.loop import Simulation
            from fedro_flwr.simulation.ray_engine import gpu_fault

        self._simulate, self._baselines = Simulation.afresh, baselines
        return gpu_fault()

    def begin(
        self, settings: Settings, checkpoint: Checkpoint | None, compare: bool = False
    ) -> Progress:
        """With `compare`, the result also says how natural clients do alone, and under FedAvg."""
        vars(self).pop("_simulation", None)  # Free the last cell's memory first.
        self._simulation = self._simulate(settings, checkpoint)
        self._compared = settings if compare else None
        self._seconds = min(REPORT_SECONDS, settings.execution.checkpoint_seconds)
        return self.advance()

    def advance(self) -> Progress:
        progress = self._simulation.advance(self._seconds)
        if progress.result is None or self._compared is None:
            return progress
        return replace(progress, result=progress.result | self._baselines(self._compared))
