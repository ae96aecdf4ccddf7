"""What an estimate f̂ guarantees and what it costs. Only the names in `__all__` are public."""

from fedro_flwr.theory.advice import advise
from fedro_flwr.theory.bounds import kappa_bounds
from fedro_flwr.theory.measured import empirical_kappa
from fedro_flwr.theory.search import audit

__all__ = ["advise", "audit", "empirical_kappa", "kappa_bounds"]
