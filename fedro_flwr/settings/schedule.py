"""How the step size changes over the rounds."""

from math import cos, pi

_RESTART = 10  # The number of rounds between two restarts.


def decay(schedule: str, t: int, rounds: int) -> float:
    """The factor γ_t / γ_0 on the step size in round t. Rounds count from 1."""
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
    """The factor γ_t / γ_0 of the paper's equation 46. Rounds count from 1, and there from 0."""
    done = t - 1
    return 1.0 if 2 * done < rounds else 0.1 if 4 * done < 3 * rounds else 0.01
