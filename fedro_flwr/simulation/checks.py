"""Settings, checked against their rule, attack and task, and given one spelling."""

from collections.abc import Collection
from dataclasses import fields, is_dataclass, replace
from typing import Any

from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.aggregators.registry import judges_for_itself, require_clients
from fedro_flwr.attacks.registry import ATTACKS
from fedro_flwr.clients import options
from fedro_flwr.errors import UsageError, require
from fedro_flwr.settings import NO_ATTACK, Part, Settings
from fedro_flwr.settings.experiment import HONEST, MOST_PER_ROUND, UNUSUAL
from fedro_flwr.settings.keys import keys
from fedro_flwr.simulation.classes import ClientAttack, client_of
from fedro_flwr.simulation.parts import attack_of, needs_of, rule_of
from fedro_flwr.simulation.start import with_start_checked
from fedro_flwr.simulation.step_size import initial_step
from fedro_flwr.tasks.kinds import kind_of

_OF_AN_ATTACK = "attack_start", "attack_stop", "attack_period", "attack_noise", "attack_rename"


def checked(typed: Settings) -> Settings:
    """The settings in their one spelling. Raises UsageError if they cannot be run."""
    s = _with_attack(_with_rule(typed))
    s = kind_of(s).check(s, needs_of(s))
    try:
        _check_counts(s)
    except UsageError as error:
        why = f" (the data name {s.n} clients)" if s.n != typed.n else ""
        raise UsageError(f"{error}{why}") from None
    _check_clients(s)
    if s.server == "avg" and s.server_lr == 1:
        s = replace(s, server_lr=None)
    if s.local_epochs and s.schedule.startswith("theorem"):
        raise UsageError(f"schedule={s.schedule} goes by local_steps; leave out local_epochs=")
    if s.workloads and not s.local_epochs:
        raise UsageError("workloads are factors on the passes over the data; set local_epochs=")
    if (s.attack_stop or s.attack_start) < s.attack_start:
        raise UsageError(f"attack_stop={s.attack_stop} is before attack_start={s.attack_start}")
    if s.execution.log:
        require(s.execution.log, extra=s.execution.log)
    s = _without_idle_keys(s)
    initial_step(s)  # This raises for a rule to which Theorem 5 gives no step size.
    code = {name: digest for part in s.parts for name, digest in part.code().items()}
    return with_start_checked(replace(s, code=code))


def fitting(s: Settings, unset: Collection[str]) -> Settings:
    """The settings with a smaller f or f̂, if it is `unset` and too large for so few clients."""
    if not unset:
        return s
    n, rule = kind_of(s).check(s, needs_of(s)).n, rule_of(s)
    if "f" in unset and 2 * s.f >= n:
        s = replace(s, f=max(1, n // 4) if n > 2 else 0)
    if "fhat" in unset and (sampled := s.sample or n) < rule.min_clients(s.estimate or 0):
        possible = (k for k in range(s.f + 1) if rule.min_clients(k) <= sampled)
        s = replace(s, fhat=max(possible, default=0))
    return s


def _with_rule(s: Settings) -> Settings:
    """Our rules carry their steps in the name, so `krum` with `pre=[nnm]` is `krum_nnm`."""
    rule = rule_of(s)
    if judges_for_itself(rule):
        s = replace(s, fhat="auto")
    elif s.estimate is None:
        raise UsageError(f"{rule.name} needs a number for fhat; strategy=trust does without")
    elif not rule.needs_fhat and (s.sample or s.fhat == keys(Settings)["fhat"].default):
        s = replace(s, fhat=min(s.estimate, (s.per_round - 1) // 2))  # The rule ignores f̂.
    if s.weights == "auto":
        s = replace(s, weights="declared" if rule.rule.learns_trust else "equal")
    if not s.validation_size and (rule.needs_server_data or s.partition == "validation"):
        who = rule.name if rule.needs_server_data else "partition=validation"
        raise UsageError(f"{who} needs examples on the server, and validation_size is 0")
    if s.strategy.custom:
        return s
    members: list[Any] = [each for each in (rule.rule, *rule.pre) if is_dataclass(each)]
    defaults = {field.name: field.default for each in members for field in fields(each)}
    return replace(
        s, strategy=Part(rule.name, s.strategy.options).without_defaults(defaults), pre=()
    )


def _with_attack(s: Settings) -> Settings:
    if s.attack.name == NO_ATTACK.name:
        return replace(s, attack=NO_ATTACK)
    attack = attack_of(s)  # A slip in the attack's options is named even where nobody attacks.
    if isinstance(attack, ClientAttack):
        defaults = options.defaults(attack.client.kind)
    else:
        builder = s.attack.builder("attack", ATTACKS)
        defaults = {name: each.default for name, each in named_parameters(builder).items()}
    return replace(s, attack=s.attack.without_defaults(defaults) if s.f else NO_ATTACK)


def _check_clients(s: Settings) -> None:
    if s.momentum and (s.optimizer != "sgd" or s.optimizer_options):
        raise UsageError(f"optimizer={s.optimizer} has its own momentum; leave out momentum=")
    if s.client != HONEST:
        client_of(s)
    if not s.has_plain_optimizer:
        import torch  # Only these settings are worth the seconds that this takes.

        from fedro_flwr.training.optimisers import torch_optimiser

        weights = [torch.zeros(2, 2, requires_grad=True)]
        torch_optimiser(s.optimizer, s.optimizer_options, weights, s.lr, s.weight_decay)


def _check_counts(s: Settings) -> None:
    if s.per_round > s.n:
        raise UsageError(f"sample must be 1 to n={s.n}, not {s.sample}")
    if s.per_round > MOST_PER_ROUND:
        raise UsageError(
            f"a round can have at most {MOST_PER_ROUND:,} clients, not {s.per_round:,}; set sample="
        )
    if s.sample_attackers is not None and s.f:
        least, most = max(0, s.per_round - (s.n - s.f)), min(s.f, s.per_round)
        if s.sample is None or not least <= s.sample_attackers <= most:
            how = f"must be {least} to {most}" if s.sample else "needs sample="
            raise UsageError(f"sample_attackers={s.sample_attackers} {how}")
    require_clients(rule_of(s), s.estimate or 0, s.per_round)
    if s.copies > s.n - s.f:
        raise UsageError(f"copies can be at most the {s.n - s.f} honest clients, not {s.copies}")
    is_unusual = s.lone_images or s.joins > 1 or s.reconnects or s.pretrain
    if is_unusual and s.n - s.f <= UNUSUAL:
        raise UsageError("lone_images, joins, reconnects and pretrain need two honest clients")
    if 2 * s.f >= s.n:
        raise UsageError(
            f"f must be below n/2: with n={s.n}, f can be 0 to {(s.n - 1) // 2}, not {s.f}"
        )


def _without_idle_keys(s: Settings) -> Settings:
    attack, validates = attack_of(s), needs_of(s).validation != "none"
    theorem, weighs = s.schedule.startswith("theorem"), rule_of(s).rule.sees_weights
    matters = {
        **dict.fromkeys(_OF_AN_ATTACK, attack is not None),
        "attack_claim": attack is not None and weighs and s.weights == "declared",
        "missing": s.availability < 1 or (attack is not None and attack.may_stay_silent),
        "sample_attackers": s.f > 0 and s.per_round < s.n,
        "attacker_data": s.f > 0,
        "local_steps": s.local_epochs is None,
        "validation_size": validates,
        "validation_classes": validates,
        "evaluate": rule_of(s).rule.learns_trust and not s.validation_size,
        "server_momentum": s.server != "avg",
        "lr": not theorem,
        "smoothness": theorem,
        "beta": s.schedule == "theorem5_pl",
    }
    s = s.ignoring(*(name for name in matters if not matters[name]))
    s = s if weighs else s.ignoring(weights="equal")
    s = replace(s, hold_out=needs_of(s).validation == "by_class")
    return replace(s, sample=None) if s.sample == s.n else s
