"""Hydra's multirun on fedro-flwr's pool of Ray actors.

Every Hydra app on the machine imports this package, so fedro_flwr is imported only when a sweep
is launched.
"""
