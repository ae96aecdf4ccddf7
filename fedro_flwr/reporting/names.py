"""Rules and attacks as a paper spells them. A name that is not known here stays as it is typed."""

import re

_STEPS = {"nnm": "NNM", "arc": "ARC", "clip": "Clip", "bucketing": "Bucketing"}
_CAPITALS = "alie caf cwtm dba flame gm ipm lasa mda rlr rop smea"
_NAMES = {name: name.upper() for name in _CAPITALS.split()} | {
    name.lower().replace(" ", "_").replace("-", "_"): name
    for name in (
        *("Auto", "Bulyan", "Centered clipping", "CWMed", "FedGreed", "FLTrust", "Krum", "Mean"),
        *("AlignIns", "FoolsGold", "MeaMed", "Multi-Krum", "Oracle", "Trust"),
        *("Ascent", "Backdoor", "Blind spot", "Chameleon", "Fang", "Gaussian", "Insider"),
        *("Label flip", "Mimic", "Min-Max", "Min-Sum", "NaN", "Noisy opt IPM", "Opt ALIE"),
        *("Opt IPM", "PoisonedFL", "Runaway", "Shrink", "Sign flip", "Silent"),
        *("Constrain and scale", "Neurotoxin", "Optimised trigger"),
        *("Big step", "Composed", "Negated", "Stale", "Unscaled", "Wrong labels"),
    )
}
_NAMES["none"] = "No attack"
_NAMED = re.compile(rf"({'|'.join(_NAMES)})((?:_(?:{'|'.join(_STEPS)}))*)(, .*)?")


def displayed(text: str) -> str:
    """The name of a rule or an attack, as a paper spells it.

    >>> displayed("krum_nnm"), displayed("opt_ipm, noise 0"), displayed("mine.krum")
    ('Krum∘NNM', 'Opt IPM, noise 0', 'mine.krum')
    """
    if not (match := _NAMED.fullmatch(text)):
        return text
    name, steps, rest = match.groups("")
    return "∘".join([_NAMES[name], *(_STEPS[step] for step in steps.split("_")[1:])]) + rest
