import numpy as np

from fedro_flwr import lab
from tests.tasks.tables import patients


def test_functions_and_a_dataframe_made_on_the_spot_reach_the_actors(cluster, tmp_path):
    rules = [lambda updates, fhat: np.median(updates, axis=0), lambda updates, fhat: 0 * updates[0]]
    words = ["data.label=Outcome", "data.client=Site", "rounds=3", "f=1", "fhat=1", "device=cpu"]
    keys = {"data": patients(), "data.drop": ["Cost", "Seen"]}
    table = lab.sweep(
        *words, "resources.max_cpus=1", strategy=rules, seed=range(2), out=tmp_path, **keys
    )

    assert table.strategy.tolist() == ["notebook.lambda"] * 2 + ["notebook.lambda_2"] * 2
    assert table.equals(lab.load(tmp_path))
    alone = lab.run(*words, strategy=rules[0], seed=1, **keys)
    assert np.isclose(table.loss[1], alone.metrics["loss"])
