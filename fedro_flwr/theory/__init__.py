"""What an estimate f̂ guarantees and what it costs. Only the names in `__all__` are public."""

from fedro_flwr.theory.bounds import kappa_bounds

__all__ = ["kappa_bounds"]
