"""A strategy with `folder=`: restarts, the ledger, and the list of bans."""

import json
from dataclasses import replace

import numpy as np
import pytest

from fedro_flwr.errors import UsageError
from tests.strategies.federation import FAILS, Sent, always, flat, flowers, model, near_one

pytest.importorskip("safetensors")
NAMES = {k: f"site {k}" for k in range(11)}


def pulling(sent):
    return lambda w: replace(
        sent, arrays=[(a + b) / 2 for a, b in zip(w, sent.arrays, strict=True)]
    )


def federation():
    return [pulling(sent) for sent in near_one(7)]


def ledger(folder):
    return [json.loads(line) for line in (folder / "ledger.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("inner", "options"),
    [(None, {}), ("FedAvgM", {"server_momentum": 0.5}), ("FedAdam", {}), ("FedYogi", {})],
)
def test_a_restart_changes_no_bit(api, tmp_path, inner, options):
    def run(folder, until):
        wrapped = inner and api.inner(flowers(api, inner), model(), **options)
        kind = api.ours.Robust if inner else api.ours.FedRo
        strategy = kind(*[wrapped] * bool(inner), "centered_clipping", 2, folder=tmp_path / folder)
        left = until if hasattr(strategy, "start") else until - strategy.rounds_done
        w = api.run(strategy, model(), federation(), left)
        assert strategy.rounds_done == until
        return flat(w).tobytes()

    assert run("broken", 2) != run("broken", 5) == run("whole", 5)
    rounds = [entry["round"] for entry in ledger(tmp_path / "broken")]
    assert rounds == [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]  # training and evaluation


def test_every_site_is_accounted_for(api, tmp_path):
    records = []
    strategy = api.ours.CWTM(1, names=NAMES, folder=tmp_path, on_round=records.append)
    strategy.ban("site 9")
    sent = [*near_one(6), Sent(model(0.0)), Sent(model(np.nan)), FAILS, *near_one(1)]
    api.run(strategy, model(), [*map(always, sent)], 1)
    (nodes,) = (record.nodes for record in records)
    statuses = [*["used"] * 7, "rejected", "failed", "banned"]
    assert [nodes[f"site {k}"].status for k in range(10)] == statuses
    assert records[0].missing == 1
    assert nodes["site 6"].norm == pytest.approx(0.9 * 17**0.5)
    assert nodes["site 6"].agreement < -0.9 < 0.9 < nodes["site 0"].agreement
    assert ledger(tmp_path)[0]["nodes"] == [vars(node) for node in nodes.values()]


def test_bans_follow_the_file_and_outlive_a_restart(api, tmp_path):
    def used(strategy):
        api.run(strategy, model(), federation(), strategy.rounds_done + 1)
        return {node.name for node in records[-1].nodes.values() if node.status == "used"}

    def build():
        return api.ours.CWTM(1, names=NAMES, folder=tmp_path, on_round=records.append)

    records, everyone = [], {f"site {k}" for k in range(7)}
    strategy = build()
    assert used(strategy) == everyone
    (tmp_path / "banned.txt").write_bytes("\ufeffsite 3 \r\n\r\n".encode())
    assert used(strategy) == everyone - {"site 3"}
    (tmp_path / "banned.txt").unlink()
    strategy = build()
    assert used(strategy) == everyone - {"site 3"}
    strategy.readmit("site 3")
    assert used(build()) == everyone


def test_a_full_disk_is_reported_and_training_goes_on(api, tmp_path, monkeypatch, lines):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    strategy = api.ours.CWTM(2, folder=tmp_path)
    monkeypatch.setattr("os.fsync", full)
    assert flat(api.run(strategy, model(), federation(), 4)).min() > 0.97
    assert any("round 4 is not saved" in line and "No space left" in line for line in lines())


def test_a_folder_of_another_model_or_a_damaged_one_is_refused(api, tmp_path):
    api.run(api.ours.CWTM(2, folder=tmp_path), model(), federation(), 1)
    other = api.ours.Robust(api.inner(api.flower.FedAvg, model()[:1]), "cwtm", 2, folder=tmp_path)
    with pytest.raises(UsageError, match="other arrays"):
        api.run(other, model()[:1], federation(), 2)
    state = tmp_path / "state.safetensors"
    state.write_bytes(state.read_bytes()[:-1])
    with pytest.raises(UsageError, match="is damaged"):
        api.ours.CWTM(2, folder=tmp_path)


def test_a_loop_of_ones_own_cannot_overwrite_the_saved_rounds(api, tmp_path):
    api.run(api.ours.CWTM(2, folder=tmp_path), model(), federation(), 2)
    strategy = api.ours.CWTM(2, folder=tmp_path)
    with pytest.raises(UsageError, match="round 1 would overwrite the 2 rounds"):
        api.train(strategy, model(), near_one())
    api.train(strategy, model(), near_one(), t=3)
    assert strategy.rounds_done == 3
