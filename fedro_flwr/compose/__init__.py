"""Turns a command line's keys into checked settings. No other package of ours imports Hydra."""
