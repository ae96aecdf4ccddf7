"""`hydra/launcher=fedro` and `hydra/sweeper=fedro`."""

from collections.abc import Sequence
from dataclasses import dataclass

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class FedroLauncher(Launcher):
    """Runs every cell as a simulation. The app's task function is not called."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._loader, self._config = hydra_context.config_loader, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from fedro_flwr.commands.sweep import sweep
        from fedro_flwr.compose.grid import read_grid

        sweep(*read_grid(job_overrides, self._loader, self._config))
        return [JobReturn(overrides=each, status=JobStatus.COMPLETED) for each in job_overrides]


class FedroSweeper(Sweeper):
    """Expands the grid. Unlike Hydra's basic sweeper, it composes no cell and writes no file."""

    def __init__(self, **options: object) -> None:
        """Hydra passes the keys of `hydra.sweeper`, but `expand` reads them from the config."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._loader, self._config = hydra_context.config_loader, config
        self._launcher = Plugins.instance().instantiate_launcher(
            hydra_context, task_function, config
        )

    def sweep(self, arguments: list[str]) -> None:
        from fedro_flwr.compose.grid import expand

        for job in self._launcher.launch(expand(self._loader, self._config), initial_job_idx=0):
            _ = job.return_value  # Reading the value raises whatever the job raised.


@dataclass
class LauncherConf:
    _target_: str = f"{__name__}.FedroLauncher"


@dataclass
class SweeperConf:
    _target_: str = f"{__name__}.FedroSweeper"
    params: dict[str, str] | None = None
    cases: list[str] | None = None
    beside: list[str] | None = None


ConfigStore.instance().store("fedro", LauncherConf, "hydra/launcher", provider="fedro-flwr")
ConfigStore.instance().store("fedro", SweeperConf, "hydra/sweeper", provider="fedro-flwr")
