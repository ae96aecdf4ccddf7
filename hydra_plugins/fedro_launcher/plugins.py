"""`hydra/launcher=fedro` and `hydra/sweeper=fedro`."""

from collections.abc import Sequence
from dataclasses import dataclass

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper, BasicSweeperConf
from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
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
        from hydra_plugins.fedro_launcher._compose import Composer
        from hydra_plugins.fedro_launcher._sweep import sweep

        sweep(job_overrides, Composer(self._loader, self._config))
        return [JobReturn(overrides=each, status=JobStatus.COMPLETED) for each in job_overrides]


class FedroSweeper(BasicSweeper):
    """Hydra's own sweeper, without its trial composition of every cell."""

    def validate_batch_is_legal(self, batch: Sequence[Sequence[str]]) -> None:
        """The launcher composes all cells before it starts any, and meets the same errors."""


@dataclass
class LauncherConf:
    _target_: str = f"{__name__}.FedroLauncher"


@dataclass
class SweeperConf(BasicSweeperConf):
    _target_: str = f"{__name__}.FedroSweeper"


ConfigStore.instance().store("fedro", LauncherConf, "hydra/launcher", provider="fedro-flwr")
ConfigStore.instance().store("fedro", SweeperConf, "hydra/sweeper", provider="fedro-flwr")
