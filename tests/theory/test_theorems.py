"""The theorems, run through the real clients, strategies and Flower server."""

from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import yaml

from fedro_flwr.compose.app import compose
from fedro_flwr.errors import UsageError
from fedro_flwr.reporting import style, theorems
from fedro_flwr.reporting.frame import runs_frame
from fedro_flwr.settings import Part, Settings
from fedro_flwr.simulation.loop import Simulation
from fedro_flwr.store.reading import Run
from fedro_flwr.tasks.kinds.quadratic import Quadratic
from fedro_flwr.theory.claims import QuadraticRun

ROBUST = ["cwtm", "cwmed", "gm", "krum", "cwtm_nnm", "cwmed_nnm", "gm_nnm", "krum_nnm"]


def simulate(strategy="cwtm", attack="none", data=None, **changes):
    base = Settings(n=9, f=2, fhat=3, rounds=6, local_steps=1, batch_size=None, lr=0.5)
    parts = Part(strategy), Part(attack), Part("quadratic", data or {})
    settings = replace(base, strategy=parts[0], attack=parts[1], data=parts[2], **changes)
    progress = Simulation(settings).advance(seconds=np.inf)
    return Simulated(settings.identity(), progress.rows, progress.result)


@dataclass(frozen=True)
class Simulated(QuadraticRun):
    result: dict

    @property
    def run(self):
        run = Run(Path("unstored", "run"), self.settings, self.result)
        vars(run)["rounds"] = self.rows  # as if read from rounds.csv
        return run


def theorem_table(runs):
    sheet = theorems.table(runs_frame(runs)).sheet
    return [*sheet], sheet.to_numpy().tolist()


def runaway(**changes):
    return simulate(attack="runaway", data={"G": 0}, f=4, **changes)


@pytest.mark.parametrize("fhat", range(4))
def test_theorem_3_is_an_equality_at_step_1(fhat):
    q = runaway(fhat=fhat, lr=1.0)
    assert q.column("w")[1:] == pytest.approx(np.arange(6) * (4 - fhat) / (9 - 2 * fhat))
    assert [(c.theorem, c.relation, c.holds) for c in q.claims] == [("3", "=", True)]


@pytest.mark.parametrize(("lr", "H"), [(0.1, 1), (0.9, 3), (1.5, 1), (3.0, 2)])
def test_theorem_3_at_any_other_step(lr, H):
    q = runaway(lr=lr, local_steps=H)
    assert (q.column("w")[1:] > np.arange(6) / 3).all()
    assert [(c.relation, c.holds) for c in q.claims] == [("≥", True)]


def test_the_same_attack_fails_against_the_right_fhat():
    assert runaway(fhat=4).column("w") == pytest.approx(0.5 ** np.arange(7))


def test_the_quadratics_have_the_stated_heterogeneity():
    task = Quadratic(9, 2, 3, G=3, L=5)
    gradients = -5 * task.shards[0].pool.y.numpy()[:7]
    assert gradients.var() == pytest.approx(3**2)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"w0": "far"}, "data.w0"), ({"G": -1}, "data.G"), ({"L": 0}, "data.L"), ({"fhat": 0}, "G=0")],
)
def test_bad_quadratics(options, message):
    with pytest.raises(UsageError, match=message):
        Quadratic(**{"n": 9, "f": 2, "fhat": 3} | options)


@pytest.mark.parametrize("rule", ROBUST)
def test_theorem_4_settles_at_the_floor(rule):
    q = simulate(rule, data={"G": 3, "L": 2}, lr=0.7, local_steps=3, rounds=8)
    assert q.column("grad_sq")[-1] == pytest.approx(3 * 9 / 4, rel=1e-7)
    assert q.column("gap")[-1] == pytest.approx(3 * 9 / 4 / (2 * 2), rel=1e-7)
    assert [(c.theorem, c.holds) for c in q.claims] == [("4, settles", True)] * 2


def test_the_mean_has_no_such_floor():
    q = simulate("mean", f=0, lr=1.0)
    assert q.column("grad_sq")[-1] == pytest.approx(0)
    assert q.theorem is None


@pytest.mark.parametrize("rule", ["cwtm", "gm", "krum_nnm"])
@pytest.mark.parametrize(
    ("lr", "H", "factor", "case"),
    [(2.0, 2, 1, "freezes"), (2.0, 1, -1, "alternates"), (3.0, 1, -2.0, "diverges")],
)
def test_theorem_4_at_large_steps(rule, lr, H, factor, case):
    q = simulate(rule, lr=lr, local_steps=H, rounds=5)
    assert q.column("w") == pytest.approx(factor ** np.arange(6))
    assert {(c.theorem, c.holds) for c in q.claims} == {(f"4, {case}", True)}


@pytest.mark.parametrize("attack", ["none", "sign_flip", "runaway"])
@pytest.mark.parametrize(("rule", "kappa"), [("cwtm", 12), ("krum", 10.5)])
def test_theorem_5(rule, kappa, attack):
    c, T, H, L, G = (384 * kappa) ** 0.5, 27, 2, 2, 0.01
    common = {"data": {"G": G, "L": L}, "smoothness": L, "rounds": T, "local_steps": H}

    q = simulate(rule, attack, schedule="theorem5", **common)
    bound = (16 * c * L * H * q.column("gap")[0] + G**2) / 9 + 90 * kappa * G**2
    assert q.column("lr")[1:] == pytest.approx(1 / (c * L * H * 3))
    assert q.column("grad_sq")[:T].mean() == q.claims[0].measured < bound
    assert q.claims[0].predicted == pytest.approx(bound)
    assert (np.diff(q.column("w")) < 0).all()

    q = simulate(rule, attack, schedule="theorem5_pl", beta=2 / 3, **common)
    start = q.column("gap")[0]
    bound = np.exp(-9 / (8 * c)) * start + G**2 / (2 * L * 9) + 45 * kappa * G**2 / L
    assert q.column("gap")[T] == q.claims[0].measured < bound
    assert q.claims[0].predicted == pytest.approx(bound)


@pytest.mark.parametrize("rule", ["cwtm", "krum"])
def test_theorem_5_s_step_is_taken_and_its_bound_demands_progress(rule):
    """The bounds above are so generous that a model which never moved would meet them."""
    c, T, H = (384 * {"cwtm": 12, "krum": 10.5}[rule]) ** 0.5, 200, 2
    common = {"data": {"G": 0}, "rounds": T, "local_steps": H}
    q = simulate(rule, "sign_flip", schedule="theorem5_pl", beta=0.99, **common)
    step = 1 / (c * H * T**0.01)
    assert q.column("w") == pytest.approx((1 - step) ** (H * np.arange(T + 1)))
    (claim,) = q.claims
    assert claim.measured < claim.predicted < q.column("gap")[0]


def test_theorem_5_takes_kappa_for_the_sample():
    q = simulate(schedule="theorem5", sample=7, rounds=1)
    kappa = 6 * 3 * (7 - 3) / (7 - 2 * 3) ** 2  # CWTM's, at n = 7 and f̂ = 3
    assert q.column("lr")[1] == pytest.approx(1 / (384 * kappa) ** 0.5)


@pytest.mark.parametrize(
    "changes",
    [
        {"momentum": 0.5},
        {"optimizer": "adam"},
        {"proximal_mu": 0.1},
        {"server": "avgm"},
        {"sample": 8},
        {"schedule": "paper"},
        {"attack": "gaussian"},
        {"fhat": 1},
        {"schedule": "theorem5", "smoothness": 0.5},
    ],
)
def test_no_claim_is_made_outside_a_theorem(changes):
    _, rows = theorem_table([simulate(rounds=1, **changes).run])
    assert [row[0] for row in rows] == ["none applies"]


def test_the_table_merges_rules_and_does_not_flatter():
    runs = [simulate(rule, lr=lr).run for rule in ("krum", "cwtm") for lr in (1.0, 0.1)]
    header, rows = theorem_table(runs)
    assert header == ["theorem", "lr", "quantity", "measured", "predicted", "holds", "rule"]
    assert [row[-2] for row in rows] == ["not yet", "not yet", "yes", "yes"]
    assert rows[2][1:] == ["1", "last squared gradient", "0.75", "→ 0.75", "yes", "cwtm, krum"]

    tampered = runaway().run
    tampered.rounds[-1]["w"] = 0.0
    assert theorem_table([tampered])[1][0][-2] == "NO"


def test_figures_survive_overflow_and_failure(tmp_path):
    overflowed = simulate(lr=1e30, rounds=20)
    assert (overflowed.run.status, overflowed.claims[0].holds) == ("diverged", True)
    failed = Run(tmp_path, overflowed.run.settings, {"status": "failed"})
    runs = [q.run for q in (runaway(), simulate(), simulate(schedule="theorem5"), overflowed)]
    figures = {chart.name: chart.figure for chart in theorems.charts(runs_frame([*runs, failed]))}
    assert list(figures) == ["theorem3", "theorem4", "theorem5"]
    assert all(style.render(each, "png", 30).startswith(b"\x89PNG") for each in figures.values())
    assert "failed" in theorem_table([*runs, failed])[1][-1]


@pytest.mark.parametrize("theorem", [3, 4, 5])
def test_a_cell_of_each_experiment_meets_its_theorem(theorem):
    file = files("fedro_flwr.conf") / f"experiment/theorem{theorem}.yaml"
    grid = yaml.safe_load(file.read_text())["hydra"]["sweeper"]["params"]
    first = [f"{key}={values.split(',')[0]}" for key, values in grid.items()]
    s = compose([f"experiment=theorem{theorem}", *first])
    named = {"strategy": s.strategy.name, "attack": s.attack.name, "data": s.data.options}
    q = simulate(**vars(s) | named)
    assert q.theorem == theorem
    assert all(claim.holds for claim in q.claims)
