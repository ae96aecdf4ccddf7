"""Each file here is a kind of task that `data=` can name. Any other name means `supervised`."""

from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Protocol, cast

from fedro_flwr.settings import Settings
from fedro_flwr.tasks.needs import Needs

if TYPE_CHECKING:
    import torch

    from fedro_flwr.tasks.task import Task


class Kind(Protocol):
    """The two functions that each file here defines."""

    def check(self, settings: Settings, needs: Needs) -> Settings:
        """Refuse what cannot work, and reset what has no effect. It loads no data."""

    def build(self, settings: Settings, needs: Needs, device: "torch.device") -> "Task":
        """Load the data, and make the model."""


def kind_of(settings: Settings) -> Kind:
    files = {module.name for module in iter_modules(__path__)}
    name = settings.data.name if settings.data.name in files else "supervised"
    return cast(Kind, import_module(f"{__name__}.{name}"))
