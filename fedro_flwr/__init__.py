"""Byzantine-robust federated learning for Flower."""

from pathlib import Path

from fedro_flwr.aggregators import aggregate

# In a clone, links stand for conf/, strategies/ and clients/. Git on Windows makes files of them.
if Path(__file__).with_name("conf").is_file():
    __path__.append(str(Path(__file__).parents[1]))

__all__ = ["aggregate"]
