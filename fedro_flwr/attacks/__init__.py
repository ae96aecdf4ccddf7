"""Attacks on arrays. Each has a file of its own, with a function of the same name."""

from fedro_flwr.attacks.registry import make_attack

__all__ = ["make_attack"]
