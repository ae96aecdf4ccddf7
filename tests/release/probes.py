"""What a program written against the public names sees: `python -m tests.release.probes FILE`.

`0.1.0.json` is this script's output under that release. Never record it again: add a file.
"""

import inspect
import json
import os
import runpy
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import numpy as np
import torch
import yaml

from fedro_flwr import aggregate, clients
from fedro_flwr.attacks import make_attack
from fedro_flwr.theory import audit, kappa_bounds
from tests.strategies import conftest, federation  # noqa: F401 (conftest prepares Flower)

MODULES = ["", ".aggregators", ".attacks", ".clients", ".reporting", ".strategies", ".theory"]
MODULES += [".strategies.message"]
RULES = "mean cwtm cwmed gm krum multi_krum bulyan centered_clipping caf cwtm_nnm krum_nnm"
RULES += " gm_nnm cwmed_nnm mean_nnm cwtm_nnm_arc cwtm_bucketing krum_clip"
ATTACKS = "gaussian sign_flip ipm alie opt_ipm opt_alie noisy_opt_ipm min_max min_sum mimic"
ATTACKS += " label_flip insider runaway nan silent"
RECORD = ("round", "used", "rejected", "missing", "fhat", "degraded", "kept", "shares")

TYING = ["min_max", "min_sum", "mimic"]
OTHERS = [attack for attack in [*ATTACKS.split(), "none"] if attack not in TYING]
SMALL = "n=9 f=2 fhat=2 rounds=3 local_steps=2 lr=0.05 model.hidden=8 device=cpu"
COMMANDS = [
    "strategy=krum_nnm fhat=5 device=cpu eval_every=20",
    *(f"{SMALL} n=11 strategy={rule} attack=alie" for rule in RULES.split()),
    # These attacks make distances tie, so behind NNM the rounding would decide.
    *(f"{SMALL} attack={attack}" for attack in TYING),
    *(f"{SMALL} strategy=cwtm_nnm attack={attack}" for attack in OTHERS),
    f"{SMALL} fhat=auto attack=opt_ipm validation_size=20 validation_classes=7",
    f"{SMALL} strategy=centered_clipping strategy.tau=0.1 attack=opt_alie sample=7 momentum=0.9",
    f"{SMALL} attack=insider partition=validation attack_start=2 missing=honest stack=false",
    f"{SMALL} partition=iid schedule=paper weight_decay=0.01 output=random seed=3 batch_size=null",
    f"{SMALL} strategy._target_=tests.release.own.midrange pre=[nnm] strategy.shrink=0.9 "
    "attack._target_=tests.release.own.drift attack.speed=0.001",
    "data=quadratic schedule=theorem5_pl beta=0.7 smoothness=2 rounds=4 data.G=2 attack=gaussian",
    "model=cnn rounds=1 local_steps=1 device=cpu data.augment=true",
]


def signatures():
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        defaults = (
            "required" if p.default is p.empty else getattr(p.default, "__name__", repr(p.default))
            for p in found
        )
        return [[p.name, p.kind.name, default] for p, default in zip(found, defaults, strict=True)]

    modules = [import_module(f"fedro_flwr{name}") for name in MODULES]
    public = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    public["Coalition.observe"] = clients.Coalition.observe
    return {name: parameters(each) for name, each in public.items()}


def on_arrays():
    x = np.random.default_rng(0).normal(size=(11, 4))
    given = {"f": 2, "w": x[0], "t": 3, "own": 3 * x[:2], "rule": lambda y: aggregate(y, "cwtm", 2)}
    found = {rule: aggregate(x, rule, 2, seed=1) for rule in RULES.split()}
    for name in ATTACKS.split():
        found[name] = make_attack(name)(x, rng=np.random.default_rng(1), **given)
    for rule in [*RULES.split(), "auto"]:
        found[f"bounds of {rule}"] = vars(kappa_bounds(rule, n=16, f=2, fhat=3))
    found["audits"] = [audit(rule, 7, 2, 2, trials=0).kappa for rule in ("krum", "auto")]
    return found


def in_flower():
    def honest(k):
        def behave(w):
            rng = np.random.default_rng(k)
            arrays = [(x + 1) / 2 + rng.normal(0, 0.1, x.shape).astype(x.dtype) for x in w]
            return federation.Sent(arrays, {"accuracy": k / 20}, loss=k)

        return behave

    faulty = [federation.Sent(federation.model(value)) for value in (-30.0, np.nan)]
    nodes = [*map(honest, range(10)), *map(federation.always, [*faulty, federation.FAILS])]
    found = {}
    for name, api in federation.APIS.items():
        for rule in [*RULES.split(), "auto"]:
            records = []
            strategy = api.strategy(rule, on_round=records.append, seed=4)
            found[f"{name} {rule}"] = {
                "model": federation.flat(api.run(strategy, federation.model(0.0), nodes, 3)),
                "record": {field: getattr(records[-1], field) for field in RECORD},
                "state": strategy.rule_state,
                "evaluation": api.evaluate(strategy, [node(federation.model()) for node in nodes]),
            }
        inner = api.inner(api.flower.FedAdam, federation.model(0.0))
        strategy = api.ours.Robust(inner, "krum_nnm", 2)
        found[f"{name} Robust"] = federation.flat(
            api.run(strategy, federation.model(0.0), nodes, 3)
        )
    return found


def of_clients():
    rng = np.random.default_rng(0)
    w, data = [rng.normal(size=(3, 2)), np.zeros(3)], (rng.normal(size=(9, 2)), np.arange(9) % 3)
    model, options = torch.nn.Linear(2, 3).double(), {"batch_size": 4, "momentum": 0.5, "seed": 1}
    members = {
        "honest": clients.HonestClient(model, data, weight_decay=0.1, **options),
        "label flip": clients.LabelFlipClient(model, data, classes=3, **options),
        "gaussian": clients.GaussianClient(2, seed=1, client_id=2),
    }
    for attack in ("gaussian", "alie"):
        coalition = clients.Coalition(attack, seed=5)
        coalition.observe(2, w, [[x + k for x in w] for k in range(3)], [7, 8])
        members[f"colluding {attack}"] = clients.ColludingClient(coalition, 8)
    found = {name: client.fit(w, {"server-round": 2}) for name, client in members.items()}
    return found | {"evaluation": members["honest"].evaluate(w, {})}


def command(line):
    """The run's folder, its settings, and its record."""
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.argv = ["run", *line.split()]
        with suppress(SystemExit):
            runpy.run_module("fedro_flwr.run", run_name="__main__")
        (run,) = Path(folder).glob("runs/*")
        config = yaml.safe_load((run / "config.yaml").read_text())
        result = json.loads((run / "result.json").read_text())
        header, *_, last = (x.split(",") for x in (run / "rounds.csv").read_text().splitlines())
        os.chdir(Path(folder).parent)
    for varying in ("format", "seconds", "versions", "hardware"):
        del result[varying]
    counts = np.array(result.pop("class_counts", []))
    return {
        "folder": run.name,
        "settings": config["settings"],
        "execution": config["execution"],
        "result": result | {"first client's classes": counts[:1]},
        "last round": {key: float(x) if x else None for key, x in zip(header, last, strict=True)},
    }


if __name__ == "__main__":
    file = Path(sys.argv[1]).resolve()
    seen = {"signatures": signatures(), "arrays": on_arrays(), "flower": in_flower()}
    seen |= {"clients": of_clients(), "commands": {line: command(line) for line in COMMANDS}}
    flat = {f"{part}: {key}": value for part in seen for key, value in seen[part].items()}
    lines = (
        f"{json.dumps(k)}: {json.dumps(v, default=np.ndarray.tolist)}" for k, v in flat.items()
    )
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
