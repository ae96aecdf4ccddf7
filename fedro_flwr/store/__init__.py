"""Run folders: their formats, checkpoints and lock. docs/formats.md describes what is stored."""

from fedro_flwr.store.reading import Run, find_runs

__all__ = ["Run", "find_runs"]
