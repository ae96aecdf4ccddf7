"""Robust aggregation rules on arrays. Only the names in `__all__` are public."""

from fedro_flwr.aggregators.arrays import aggregate
from fedro_flwr.aggregators.own import RuleResult
from fedro_flwr.aggregators.registry import make_rule

__all__ = ["RuleResult", "aggregate", "make_rule"]
