"""What is on disk: formats, migrations, checkpoints and locks. docs/formats.md describes it."""

from fedro_flwr.store.reading import Run, find_runs

__all__ = ["Run", "find_runs"]
