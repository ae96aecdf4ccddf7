"""Declares each key once, with its type, default, range and meaning.

Hydra's defaults, the checks, `--help` and the manual's tables all come from these classes.
"""

from fedro_flwr.settings.command import Command, ReportOptions
from fedro_flwr.settings.execution import Execution, Resources
from fedro_flwr.settings.experiment import NO_ATTACK, Settings
from fedro_flwr.settings.part import Part

__all__ = ["NO_ATTACK", "Command", "Execution", "Part", "ReportOptions", "Resources", "Settings"]
