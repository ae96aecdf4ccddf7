"""Hydra's multirun on fedro-flwr's pool of Ray actors.

Every Hydra app on the machine imports this package, except for the modules whose names begin with
an underscore. So all else, fedro_flwr included, is imported only when a sweep is launched.
"""
