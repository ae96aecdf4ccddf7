"""Byzantine-robust federated learning for Flower."""

from fedro_flwr.aggregators import aggregate

__all__ = ["aggregate"]
