"""The paper's step size schedule."""


def paper_decay(t: int, rounds: int) -> float:
    """γ_t / γ_0 of equation 46. Rounds count from 1 here, and from 0 in the paper."""
    done = t - 1
    return 1.0 if 2 * done < rounds else 0.1 if 4 * done < 3 * rounds else 0.01
