"""The search's stages, with made-up results in place of runs."""

import pytest

from fedro_flwr.board import Board
from fedro_flwr.compose.app import request_of
from fedro_flwr.search.runs import Runs
from fedro_flwr.search.stages import search
from fedro_flwr.search.target import Target
from fedro_flwr.settings.metrics import ACCURACY
from fedro_flwr.store.journal import Journal, Outcome


@pytest.fixture
def worst_named(tmp_path, monkeypatch):
    """From some attacks' accuracies on the search's two seeds, to the one that is confirmed."""

    def found(accuracies):
        def add(runs, trial):
            s = trial.settings
            by_seed = accuracies.get(s.attack.name) if s.strategy.name != "oracle" else None
            trial.outcome = Outcome("finished", final=by_seed[min(s.seed, 1)] if by_seed else 0.9)
            return trial

        monkeypatch.setattr(Runs, "add", add)
        target = Target.of(request_of([], {}).typed)
        journal = Journal(tmp_path, target.settings)
        journal.metrics, journal.classes = (ACCURACY,), 10
        verdict = search(target, 2, journal, Board())
        assert verdict.seeds == [2, 3, 4]
        return verdict.confirmed["named"].attack["attack"]

    return found


def test_the_run_off_takes_the_worst_over_both_seeds(worst_named):
    assert worst_named({"rop": (0.1, 0.8), "sign_flip": (0.2, 0.3)}) == "sign_flip"
    assert worst_named({"rop": (0.1, 0.2), "sign_flip": (0.2, 0.3)}) == "rop"


def test_only_the_worst_on_the_first_seed_reach_the_run_off(worst_named):
    assert worst_named({"rop": (0.1, 0.8), "sign_flip": (0.2, 0.8), "alie": (0.3, 0.0)}) == "rop"


def test_a_model_without_a_score_is_the_worst_of_all(worst_named):
    assert worst_named({"rop": (0.1, 0.1), "fang": (0.2, 0.2), "nan": (None, None)}) == "nan"
