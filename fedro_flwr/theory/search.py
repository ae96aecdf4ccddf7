"""`audit`: look for the input on which a rule does worst."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fedro_flwr._util.draws import generator
from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.aggregators.contract import Chain, Context, Rule
from fedro_flwr.aggregators.engine.cpu import array_source
from fedro_flwr.aggregators.own import asks_for_context
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.errors import UsageError, whole
from fedro_flwr.theory import witnesses
from fedro_flwr.theory.bounds import minority, most_byzantine, resolve
from fedro_flwr.theory.measured import empirical_kappa, error_ratio, real_array

# Inputs stay on a grid and in a box. Otherwise the search shrinks the honest spread until the
# rule's rounding error is large beside it, and reports that.
_GRID, _BOX = 2.0**-12, 2.0**8
_CLIMBS = 4


@dataclass(frozen=True, eq=False)
class Audit:
    """The worst case found. The rule's true κ is at least `kappa`."""

    kappa: float
    x: np.ndarray
    output: np.ndarray
    subset: tuple[int, ...]  # The rows of x that play the honest clients.


def audit(
    rule: str | Chain | Callable[..., Any],
    n: int,
    f: int,
    fhat: int | str | None = None,
    *,
    d: int = 3,
    trials: int = 2000,
    seed: int = 0,
) -> Audit:
    """Search for a rule's worst input. That can refute a bound on κ, but never prove one.

    It begins with the paper's examples, and then varies the worst inputs so far. A rule that uses a
    loss gets a hostile one, and a rule that gives votes gets hostile histories.

    Args:
        rule: A name, or a function of `(x, fhat)` or of `x` alone, which is a float64 array.
        n: The number of clients.
        f: How many of them are Byzantine.
        fhat: The rule's estimate of f.
        d: The length of each row.
        trials: How many inputs to try.
        seed: Fixes the search.

    Returns:
        The worst `kappa` found, with the input `x`, the rule's `output`, and the `subset` of rows
        that play the honest clients.

    Examples:
        >>> audit("cwtm", n=7, f=2, fhat=1).kappa
        inf
        >>> round(audit(lambda x: np.median(x, axis=0), n=7, f=0, trials=100).kappa, 9)
        0.75
    """
    n, f = minority(n, f)
    d, trials = whole("d", d, 1), whole("trials", trials)
    rng = generator(whole("seed", seed), "audit")
    apply = _bind_fhat(rule, fhat) if _is_function(rule) else _bind_chain(rule, n, f, fhat, seed)
    honest = tuple(range(n - f))

    def attempt(x: np.ndarray) -> Audit:
        x = np.round(x.clip(-_BOX, _BOX) / _GRID) * _GRID
        output = real_array(apply(x.copy()), "the rule's output").copy()
        if output.shape != (d,):
            raise UsageError(f"the rule must return an array of shape {(d,)}, not {output.shape}")
        return Audit(error_ratio(x[: n - f], output), x, output, honest)

    def worst(pool: list[Audit], count: int) -> list[Audit]:
        return sorted(pool, key=lambda trial: -trial.kappa)[:count]

    def climb(best: Audit, steps: int) -> Audit:
        for _ in range(steps):
            if best.kappa == math.inf:
                break
            best = worst([attempt(_mutated(best, n - f, rng)), best], 1)[0]
        return best

    # The witnesses are often local maxima, so they get one climb and random inputs the others.
    starts = worst([attempt(x * np.eye(1, d)) for x in _witnesses(n, f)], 1)
    if starts[0].kappa < math.inf:
        starts += worst([attempt(_clusters(n, d, rng)) for _ in range(trials // 5)], _CLIMBS - 1)
    tops = [climb(start, trials * 2 // (5 * _CLIMBS)) for start in starts]
    found = climb(worst(tops, 1)[0], trials * 2 // 5)

    # Another set of honest rows may be worse. The search over sets can miss the set at hand.
    kappa = empirical_kappa(found.x, found.output, f=f)
    return worst([found, Audit(float(kappa), found.x, found.output, kappa.subset)], 1)[0]


def _witnesses(n: int, f: int) -> Iterator[np.ndarray]:
    yield witnesses.theorem1(n, f)
    yield witnesses.against_krum(n, f)
    # Try every f̂, because a function may have its own built in.
    for fhat in range(1, most_byzantine(n) + 1):
        yield witnesses.theorem2(n, fhat)


def _clusters(n: int, d: int, rng: np.random.Generator) -> np.ndarray:
    """Runs of identical rows, often on a line: worst cases tend to look like that."""
    k = rng.choice([2, 3, 4, n])
    centres = rng.normal(size=(k, d)) * (np.eye(1, d) if rng.random() < 0.5 else 1)
    return centres[np.sort(rng.integers(k, size=n))]


def _mutated(trial: Audit, honest: int, rng: np.random.Generator) -> np.ndarray:
    """Move one row, its copies, or all the Byzantine rows."""
    x, (i, j) = trial.x.copy(), rng.integers(len(trial.x), size=2)
    rows = np.arange(len(x))
    moved = [rows == i, (x == x[i]).all(axis=1), rows >= honest][rng.integers(3)]
    size = rng.normal() * 10 ** rng.uniform(-2, 0.3)
    match rng.integers(4):
        case 0:
            x[moved] = x[j]
        case 1:
            x[moved] += size * (x[j] - x[moved])
        case 2:
            x[moved] += size * (trial.output - x[:honest].mean(axis=0))
        case _:
            x[moved] += size * (x[:honest].std() or 1) * rng.normal(size=x.shape[1])
    return x


def _bind_chain(rule: Any, n: int, f: int, fhat: object, seed: int) -> Callable[[np.ndarray], Any]:
    chain, fhat = resolve(rule, fhat, n)
    if chain.rule.needs_truth or chain.rule.needs_server_update:
        raise UsageError(f"{chain.name} goes by more than the replies, so it has no κ to audit")

    def apply(x: np.ndarray) -> np.ndarray:
        def loss(model: np.ndarray) -> float:
            """The worst validation set there is: it rewards distance from the honest mean."""
            return -float(np.square(model - x[: n - f].mean(axis=0)).sum())

        context = Context[Any](fhat, generator(seed, "rule"), loss=loss)
        return chain(Rows.of(array_source(x), explain=False), context)[0].model

    return apply


def _is_function(rule: object) -> bool:
    """Whether the rule takes a bare array. A class, or a rule with a context, is built first."""
    if not callable(rule) or isinstance(rule, Chain | Rule | type):
        return False
    return not asks_for_context(rule)


def _bind_fhat(function: Any, fhat: object) -> Callable[[np.ndarray], Any]:
    """Pass f̂ to a later parameter that is required or named for it, but never to an `axis=0`."""
    parameters = named_parameters(function, skip=1).values()
    p = next((p for p in parameters if p.default is p.empty or p.name in ("fhat", "f")), None)
    if p is None or (fhat is None and p.default is not p.empty):
        return function
    if fhat is None:
        raise UsageError(f"the rule takes {p.name!r} after x, so audit needs fhat")
    if p.kind is p.POSITIONAL_ONLY:
        return lambda x: function(x, fhat)
    return partial(function, **{p.name: fhat})
