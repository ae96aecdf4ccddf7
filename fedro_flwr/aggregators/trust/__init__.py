"""The parts of the rule `trust`. docs/trust.md has the method and the proof of its bound."""
