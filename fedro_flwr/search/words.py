"""An attack as it would be typed, in brief, and in a sentence."""

from fedro_flwr._util.words import count, show
from fedro_flwr.attacks import make_attack
from fedro_flwr.search.target import CALM, Keys, options_of

_HEADINGS = {
    "against_mean": "against the honest mean",
    "ascent": "up the loss",
    "blind_spot": "up the loss where the server's examples do not show it",
    "one_class": "up the loss of class {target}",
    "shrink": "against the weights",
    "grow": "along the weights",
    "fixed_noise": "along fixed noise",
    "noise": "along new noise in each round",
    "deviation": "down the honest deviations",
}
_PLACES = {
    "all": "in all layers",
    "first": "in the first layer",
    "inner": "in the inner layers",
    "last": "in the last layer",
    "normalised": "in the layers that feed a normalisation",
    "vectors": "in the biases and gains",
}
_DISGUISES = {
    "noise": "Each hides behind noise of {size} radii.",
    "fixed": "Each hides behind {cover} times the offset of a different honest client.",
    "rotating": "Each hides behind {cover} times the offset of an honest client, each in turn.",
}
_VARIANTS = {
    "attack_noise": "Each adds noise of {} honest deviations.",
    "attack_start": "They are honest until round {}.",
    "attack_stop": "They are honest again after round {}.",
    "attack_period": "They are honest for {rounds}, attack for as many, and so on.",
    "attack_rename": "They take new ids after every {rounds}.",
    "attack_claim": "They declare {} times their examples.",
}


def brief(attack: Keys) -> str:
    if attack == CALM:
        return "no attack"
    others = (f"{k.removeprefix('attack.')}={show(v)}" for k, v in attack.items() if k != "attack")
    return " ".join([*([] if attack["attack"] == "composed" else [attack["attack"]]), *others])


def in_words(attack: Keys) -> str:
    options = options_of(attack)
    if attack["attack"] == "composed":
        sentences = _composed(options)
    else:
        sentences = [f"The attackers play {brief({'attack': attack['attack'], **options})}."]
    for key in filter(attack.__contains__, _VARIANTS):
        sentences.append(
            _VARIANTS[key].format(show(attack[key]), rounds=count(attack[key], "round"))
        )
    return " ".join(sentences)


def _composed(options: Keys) -> list[str]:
    part = make_attack("composed", **options).option
    way = _HEADINGS[part("direction")]
    if part("second"):
        way += f", mixed with {show(part('mix'))} times the direction {_HEADINGS[part('second')]}"
    sentences = [
        f"The attackers send the honest mean, pushed {show(part('reach'))} honest radii "
        f"{way.format(target=part('target'))}, {_PLACES[part('where')]}."
    ]
    if part("team") == "apart":
        sentences.append("Each pushes on coordinates of its own.")
    if disguise := _DISGUISES.get(part("disguise")):
        sentences.append(disguise.format(cover=show(part("cover")), size=show(abs(part("cover")))))
    return sentences
