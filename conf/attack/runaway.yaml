# The attacker of Theorem 3.
name: runaway
