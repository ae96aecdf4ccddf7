"""The rule and the attack that the settings name, and what they need of the task."""

from fedro_flwr import user_code
from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.aggregators.contract import Chain
from fedro_flwr.aggregators.registry import make_rule
from fedro_flwr.attacks.contract import Attack
from fedro_flwr.attacks.registry import ATTACKS, build_attack
from fedro_flwr.errors import Unknown, UsageError
from fedro_flwr.settings import NO_ATTACK, Part, Settings
from fedro_flwr.settings.keys import read
from fedro_flwr.simulation.classes import ClientAttack, ClientClass, named_class
from fedro_flwr.tasks.needs import Needs

_TRAINING = "lr", "local_steps", "local_epochs", "batch_size"  # An attack may have its own.
_last_run: list[str] = []  # The import paths of the rule, attack and client that last ran.


def rule_of(s: Settings) -> Chain:
    return make_rule(s.strategy.resolve(), s.pre, **s.strategy.arguments())


def attack_of(s: Settings) -> Attack | None:
    if s.attack == NO_ATTACK:
        return None
    options, named = s.attack.arguments(), named_class(s.attack)
    # A function keeps an option of its own, even if that has the name of a key.
    taken = {} if named else named_parameters(s.attack.builder("attack", ATTACKS))
    training = {key: options.pop(key) for key in _TRAINING if key in options and key not in taken}
    attack: Attack
    if named:
        attack = ClientAttack(ClientClass.of("attack", s.attack, named, options))
    else:
        attack = build_attack(s.attack.resolve(), **options)
    if training:
        if not attack.trains:
            error = Unknown(f"attack={s.attack.name} does not train, so it has no {min(training)}")
            error.name = f"attack.{min(training)}"  # A sweep gives it only to attacks that train.
            raise error
        if {"local_steps", "local_epochs"} <= training.keys():
            raise UsageError("give attack.local_steps or attack.local_epochs, and not both")
        read(Settings, training, "attack.")
        attack.training = training
    return attack


def needs_of(s: Settings) -> Needs:
    """What the rule and the attack need of the task. A rule that only might ask for a loss takes
    no examples from the clients, so that it is compared with other rules on the same partition.
    """
    rule, attack = rule_of(s), attack_of(s)
    classes = bool(attack and attack.needs_classes)
    if s.hold_out or rule.uses_server_data:
        return Needs("by_class", classes)
    if s.partition == "validation" or (attack and attack.needs_validation):
        return Needs("uniform", classes)
    return Needs("shared" if rule.rule.may_use_loss else "none", classes)


def forget_earlier_runs(s: Settings) -> None:
    """A user's rule, attack or client may keep a memory in its module, which is not this run's."""
    user_code.forget(_last_run)
    _last_run[:] = [*s.strategy.targets(), *s.attack.targets(), *s.client.targets()]


def check_unedited(s: Settings) -> None:
    """A cell imports the user's code long after the command took its digest."""
    for target in (target for part in s.parts for target in part.targets()):
        Part(target).resolve()  # Only what has been imported has a digest.
        if target in s.code and user_code.digests(target)[target] != s.code[target]:
            raise UsageError(f"the code of {target} was edited while the command ran")
