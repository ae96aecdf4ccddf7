"""Two things that apps do under FedAvg, and that a rule would take for a fault."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fedro_flwr._util.flat import numbered
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import Arrays, Received, ServerModel
from fedro_flwr.server.npy import MalformedError
from fedro_flwr.server.replies import Replies, Reply, screen
from fedro_flwr.server.start import consensus

_SAMPLE = 4096  # The values of the largest array by which differences are told from models.


def shared_part(config: Config, w: Arrays, replies: Replies) -> Arrays:
    """The model without the arrays that most clients keep to themselves, as under FedBN."""
    counts = Counter(len(reply.arrays) for reply in replies.by_node.values())
    if 2 * sum(n for count, n in counts.items() if count < len(w)) <= counts.total():
        return w
    agreed = consensus(config, replies)
    if not all(name.isdecimal() for name in w):
        fits = agreed and all(k in w and w[k].shape == x.shape for k, x in agreed.items())
        return {name: w[name] for name in w if name in agreed} if fits else w
    part = _nearest_subsequence([*w.values()], [*agreed.values()])
    return numbered(part) or w


def _nearest_subsequence(whole: list[np.ndarray], sent: list[np.ndarray]) -> list[np.ndarray]:
    """Arrays without names are known by their order, shapes and values. Empty if none fit."""
    # The best match of each length.
    best: dict[int, tuple[float, list[np.ndarray]]] = {0: (0.0, [])}
    for w in whole:
        for count, (distance, part) in [*best.items()]:
            if count < len(sent) and sent[count].shape == w.shape:
                distance += float(np.nan_to_num(np.abs(sent[count] - w.astype(float))).sum())
                if count + 1 not in best or distance < best[count + 1][0]:
                    best[count + 1] = distance, [*part, w]
    return best[len(sent)][1] if len(sent) in best else []


@np.errstate(all="ignore")
def are_differences(w: Arrays, replies: Replies) -> bool:
    """Whether most replies are nearer to zero than to w, as updates are and models are not."""
    model = ServerModel(w)
    if not model.floats:
        return False
    name = max(model.floats, key=lambda name: w[name].size)
    places = slice(None, None, w[name].size // _SAMPLE + 1)
    own, usable = w[name].flat[places].astype(float), screen(model, replies)[0]
    nearer = sum(2 * each.arrays[name].flat[places] @ own < own @ own for each in usable)
    return bool(2 * nearer > len(usable))


def as_models(w: Arrays, replies: Replies) -> Replies:
    """Replies that hold differences, with w added. The round will reject a malformed one."""
    model = ServerModel(w)

    def converted() -> Iterator[Reply]:
        for reply in replies.received:
            with suppress(MalformedError):
                reply = replace(reply, arrays=shifted(model.read(reply.arrays), w, 1))
            yield reply

    return replace(replies, received=[*converted()])


@np.errstate(all="ignore")
def shifted(arrays: Received, w: Arrays, sign: int) -> Arrays:
    """The arrays, with w's float arrays added or subtracted according to `sign`."""
    floats = ServerModel(w).floats
    return {k: np.asarray(x + sign * w[k]) if k in floats else x for k, x in arrays.items()}
