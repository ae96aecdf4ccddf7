from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows, denoise


@dataclass(frozen=True)
class Bulyan(Rule):
    """Pick n - 2f̂ rows by Krum, one after another. Then, per coordinate, average the n - 4f̂ of
    their values that are nearest their median (El Mhamdi et al., 2018).
    """

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        chosen = rows.pooled([[k] for k in _picks(rows.squared_distances, context.fhat)])
        return chosen.trimmed_mean(keep=rows.n - 4 * context.fhat, near_median=True)

    def min_clients(self, fhat: int) -> int:
        return 4 * fhat + 3


@np.errstate(over="ignore")
def _picks(distances: np.ndarray, fhat: int) -> list[int]:
    """The rows that Krum picks in turn. After a pick, each row's score loses its distance to the
    picked row, or its largest term if that distance was not in the score.
    """
    n, terms = len(distances), distances.copy()
    np.put_along_axis(terms, distances.argsort()[:, n - fhat :], 0, axis=1)
    left, picks = list(range(n)), []
    while len(left) > 2 * fhat:
        pick = left.pop(denoise(terms.sum(axis=1)[left]).argmin())
        beyond = np.flatnonzero(terms[:, pick] < distances[:, pick])
        terms[:, pick] = 0
        terms[beyond, terms[beyond].argmax(axis=1)] = 0
        picks.append(pick)
    return picks
