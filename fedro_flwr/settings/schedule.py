"""How the step size changes over the rounds."""

from math import cos, pi

_RESTART = 10  # Rounds.


def decay(schedule: str, t: int, rounds: int) -> float:
    """γ_t / γ_0, where rounds count from 1."""
    match schedule:
        case "paper":
            return paper_decay(t, rounds)
        case "warmup":
            return float(10 ** min(0, (t - 7) / 2))
        case "cosine" | "restarts":
            period = rounds if schedule == "cosine" else _RESTART
            return (1 + cos(pi * ((t - 1) % period) / period)) / 2
    return 1.0


def paper_decay(t: int, rounds: int) -> float:
    """γ_t / γ_0 of equation 46. Rounds count from 1 here, and from 0 in the paper."""
    done = t - 1
    return 1.0 if 2 * done < rounds else 0.1 if 4 * done < 3 * rounds else 0.01
