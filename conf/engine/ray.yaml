# @package _global_
# Spread the clients over Ray actors, as `resources` allows.
engine: ray
