"""Hydra's composed tree, as frozen settings."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from fedro_flwr.compose import checks, parts
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.settings import Execution, Resources, Settings
from fedro_flwr.simulation.step_size import initial_step
from fedro_flwr.store.identity import cell_name

GROUPS = ("strategy", "attack", "data", "model", "engine", "experiment")
KEYS = sorted(
    {*GROUPS, *checks.SCIENCE, *checks.EXECUTION, "pre", "resources", "out", "dry_run", "report"}
)


@dataclass(frozen=True)
class Request:
    settings: Settings
    out: Path
    dry_run: bool
    experiment: str | None
    report: dict[str, Any]
    notices: tuple[str, ...]


def from_tree(cfg: DictConfig, sweep: bool = True) -> Request:
    """Validate one job's tree. For a sweep, `out` is the sweep's folder."""
    tree: Any = OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
    for key in sorted(tree.keys() - set(KEYS)):
        raise unknown("key", key, KEYS)

    for key in ("data", "resources", "report"):
        if not isinstance(tree[key], dict):
            raise UsageError(f"{key} is a group of keys: set one as {key}.NAME=VALUE")

    root = tree["data"].pop("root", None)
    root = None if root is None else Path(str(root)).expanduser().absolute()
    resources = Resources(**checks.values(tree["resources"], checks.RESOURCES, "resources."))
    execution = Execution(
        **checks.values({key: tree[key] for key in checks.EXECUTION}, checks.EXECUTION),
        data_root=root,
        resources=resources,
    )
    identity = checks.values({key: tree[key] for key in checks.SCIENCE}, checks.SCIENCE)
    strategy, pre = parts.strategy(tree["strategy"], tree["pre"])
    settings = Settings(**identity, strategy=strategy, pre=pre, execution=execution)
    checks.counts(settings)
    settings = replace(
        settings,
        attack=parts.attack(tree["attack"]),
        data=parts.data(tree["data"], execution),
        model=parts.model(tree["model"]),
    )
    checks.task(settings)

    settings = _canonical(settings)
    initial_step(settings)  # Theorem 5 has none for some rules
    experiment = (
        HydraConfig.get().runtime.choices["experiment"] if HydraConfig.initialized() else None
    )
    default = (
        Path("sweeps", experiment or "sweep")
        if sweep
        else Path("runs", cell_name(settings.identity()))
    )
    out = default if tree["out"] is None else Path(str(tree["out"])).expanduser()
    if root and settings.data.name == "folder" and out.resolve().is_relative_to(root.resolve()):
        raise UsageError(f"out={out} lies in data.root, where its figures would become a class")
    dry_run = checks.choice(True, False)("dry_run", tree["dry_run"])
    report = checks.report(tree["report"], settings)
    return Request(settings, out, dry_run, experiment, report, tuple(_notices(settings)))


def _canonical(s: Settings) -> Settings:
    """Reset what has no effect, so that one experiment has one name."""
    if s.fhat == "auto":
        s = replace(s, strategy=parts.AUTO, pre=())
    if s.f == 0:
        s = replace(s, attack=parts.NO_ATTACK)
    theorem = s.schedule.startswith("theorem")
    matters = {
        "attack_start": s.attack != parts.NO_ATTACK,
        "sample": s.sample != s.n,
        "validation_size": s.needs_validation,
        "validation_classes": s.needs_validation,
        "smoothness": theorem,
        "beta": s.schedule == "theorem5_pl",
    }
    idle: dict[str, Any] = {f.name: f.default for f in fields(s) if not matters.get(f.name, True)}
    return replace(s, **idle)


def _notices(s: Settings) -> list[str]:
    if s.fhat == "auto":
        return ["fhat=auto takes the place of the rule, so strategy and pre are ignored"]
    if s.fhat < min(s.f, s.per_round):
        return ["fhat is below f: the rule guarantees nothing, and training may diverge"]
    return []
