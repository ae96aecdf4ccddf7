"""The red team: a search for the attack that does an experiment the most harm."""
