"""`audit`: look for the input on which a rule does worst."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fedro_flwr._util.draws import generator
from fedro_flwr.aggregators.arrays import array_source
from fedro_flwr.aggregators.contract import Chain, Context, Rule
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
    subset: tuple[int, ...]  # the rows of x that play the honest clients


class _Trial(NamedTuple):
    ratio: float  # against the first n - f rows
    x: np.ndarray
    output: np.ndarray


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
    d, trials, rng = (
        whole("d", d, 1),
        whole("trials", trials),
        generator(whole("seed", seed), "audit"),
    )
    apply = _function(rule, fhat) if _is_function(rule) else _own(rule, n, f, fhat, seed)

    def attempt(x: np.ndarray) -> _Trial:
        x = np.round(x.clip(-_BOX, _BOX) / _GRID) * _GRID
        output = real_array(apply(x.copy()), "the rule's output").copy()
        if output.shape != (d,):
            raise UsageError(f"the rule must return an array of shape {(d,)}, not {output.shape}")
        return _Trial(error_ratio(x[: n - f], output), x, output)

    def worst(pool: list[_Trial], count: int) -> list[_Trial]:
        return sorted(pool, key=lambda trial: -trial.ratio)[:count]

    def climb(best: _Trial, steps: int) -> _Trial:
        for _ in range(steps):
            if best.ratio == math.inf:
                break
            best = worst([attempt(_mutated(best, n - f, rng)), best], 1)[0]
        return best

    # The witnesses are often local maxima, so they get one climb and random inputs the others.
    starts = worst([attempt(x * np.eye(1, d)) for x in _witnesses(n, f)], 1)
    if starts[0].ratio < math.inf:
        starts += worst([attempt(_clusters(n, d, rng)) for _ in range(trials // 5)], _CLIMBS - 1)
    tops = [climb(start, trials * 2 // (5 * _CLIMBS)) for start in starts]
    _, x, output = climb(worst(tops, 1)[0], trials * 2 // 5)

    kappa, ratio = empirical_kappa(x, output, f=f), error_ratio(x[: n - f], output)
    if ratio >= kappa:  # which a search over subsets can miss
        return Audit(ratio, x, output, tuple(range(n - f)))
    return Audit(float(kappa), x, output, kappa.subset)


def _witnesses(n: int, f: int) -> Iterator[np.ndarray]:
    yield witnesses.theorem1(n, f)
    yield witnesses.against_krum(n, f)
    for fhat in range(1, most_byzantine(n) + 1):  # a function's own f̂ may be hidden from us
        yield witnesses.theorem2(n, fhat)


def _clusters(n: int, d: int, rng: np.random.Generator) -> np.ndarray:
    """Runs of identical rows, often on a line: worst cases tend to look like that."""
    k = rng.choice([2, 3, 4, n])
    centres = rng.normal(size=(k, d)) * (np.eye(1, d) if rng.random() < 0.5 else 1)
    return centres[np.sort(rng.integers(k, size=n))]


def _mutated(trial: _Trial, honest: int, rng: np.random.Generator) -> np.ndarray:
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


def _own(rule: Any, n: int, f: int, fhat: object, seed: int) -> Callable[[np.ndarray], Any]:
    chain, fhat = resolve(rule, fhat, n)
    if chain.rule.needs_truth or chain.rule.needs_server_update:
        raise UsageError(f"{chain.name} goes by more than the replies, so it has no κ to audit")

    def apply(x: np.ndarray) -> np.ndarray:
        def loss(model: np.ndarray) -> float:
            """The worst validation set there is: it rewards leaving the honest."""
            return -float(np.square(model - x[: n - f].mean(axis=0)).sum())

        context = Context[Any](fhat, generator(seed, "rule"), loss=loss)
        return chain(Rows.of(array_source(x), explain=False), context)[0].model

    return apply


def _is_function(rule: object) -> bool:
    """Whether to call it with a bare array. A class, or a rule with a context, is built first."""
    if not callable(rule) or isinstance(rule, Chain | Rule | type):
        return False
    return not asks_for_context(rule)


def _function(function: Any, fhat: object) -> Callable[[np.ndarray], Any]:
    """Pass f̂ to a second parameter that is required or named for it, but never to an `axis=0`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:]
    except ValueError:  # a compiled function may have no signature
        return function
    for p in parameters:
        required = p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if required and fhat is None:
            raise UsageError(f"the rule takes {p.name!r} after x, so audit needs fhat")
        if fhat is not None and (required or p.name in ("fhat", "f")):
            if p.kind is p.POSITIONAL_ONLY:
                return lambda x: function(x, fhat)
            keyword = {p.name: fhat}
            return lambda x: function(x, **keyword)
    return function
