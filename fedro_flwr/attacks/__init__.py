"""Attacks on arrays. One attack a file: a function with the file's name. See `registry`."""

from fedro_flwr.attacks.registry import make_attack

__all__ = ["make_attack"]
