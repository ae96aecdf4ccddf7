"""Rules on plain arrays and tensors."""

import sys
from typing import Any

import numpy as np

from fedro_flwr._util.draws import generator
from fedro_flwr.aggregators.contract import Chain, Context, applicable_fhat
from fedro_flwr.aggregators.engine.cpu import array_source
from fedro_flwr.aggregators.engine.source import NotFiniteError, Source, Vector
from fedro_flwr.aggregators.registry import RuleLike, make_rule, require_clients, resolve_fhat
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.errors import UsageError, whole


def aggregate(x: Any, rule: RuleLike, fhat: int | None = None, *, seed: int = 0) -> Any:
    """Combine the rows of an array or a tensor by a robust rule.

    Args:
        x: An (n, d) array or tensor, or a list of rows. It is not modified, and the order of its
            rows does not matter.
        rule: A name such as "krum_nnm", the result of `make_rule`, or a function `(updates, fhat)
            -> update`.
        fhat: How many of the rows may be Byzantine. Up to so many rows that hold NaN or an infinity
            are left out, and more are an error. Leave it out if the rule needs none.
        seed: The seed of rules and steps that draw random numbers, such as `bucketing`.

    Returns:
        A (d,) array or tensor of the same kind, dtype and device. Integers give float64.

    Examples:
        >>> aggregate(np.array([[1.0], [2.0], [3.0], [4.0], [1e30]]), "cwtm", fhat=1)
        array([3.])
    """
    chain = make_rule(rule)
    if chain.needs_server_data:
        what = "a validation loss" if chain.needs_loss else "the server's own update"
        raise UsageError(f"{chain.name} needs {what}: use it in a strategy or a run")
    if chain.rule.needs_truth:
        raise UsageError(f"{chain.name} needs to know who attacks: use it in a run")
    fhat, seed = resolve_fhat(chain, fhat), whole("seed", seed)
    if isinstance(x, list | tuple) and len(shapes := {np.shape(row) for row in x}) > 1:
        raise UsageError(f"the rows of x differ in shape: {sorted(map(tuple, shapes))}")
    torch = sys.modules.get("torch")  # A caller who has tensors has imported torch.
    if torch and isinstance(x, list | tuple) and x and isinstance(x[0], torch.Tensor):
        x = torch.stack(list(x))
    if not (torch and isinstance(x, torch.Tensor)):
        x = _matrix(np.asarray(x))
        x = x if x.dtype.kind == "f" else x.astype(np.float64)
        return _apply(chain, array_source(x), fhat, seed).astype(x.dtype, copy=False)

    x = _matrix(x.detach())
    x = x if x.is_floating_point() else x.double()
    if x.device.type in ("cpu", "mps"):  # Apple's GPUs have no float64.
        host = x.cpu().float() if x.dtype == torch.bfloat16 else x.cpu()
        return torch.from_numpy(_apply(chain, array_source(host.numpy()), fhat, seed)).to(x)
    from fedro_flwr.aggregators.engine.gpu import TensorSource

    return _apply(chain, TensorSource(x), fhat, seed)


def _matrix(x: Any) -> Any:
    if x.ndim != 2 or not len(x):
        raise UsageError(f"x must have shape (n, d), one row per client, not {tuple(x.shape)}")
    if x.dtype.kind not in "biuf" if isinstance(x, np.ndarray) else x.is_complex():
        raise UsageError(f"x must hold real numbers, not {x.dtype}")
    return x


def _apply(rule: Chain, source: Source, fhat: int, seed: int) -> Vector:
    def run(source: Source, fhat: int, ids: list[str] | None = None) -> Vector:
        context = Context[Any](fhat, generator(seed, "rule"))
        outcome, _ = rule(Rows.of(source, ids, explain=False), context)
        return outcome.model

    require_clients(rule, fhat, source.n)
    try:
        return run(source, fhat)
    except NotFiniteError:  # The kernels notice NaN in passing, so clean input pays for no check.
        finite = np.all([np.isfinite(x[:-1]).all(axis=1) for x in source.windows()], axis=0)
    good, bad = np.flatnonzero(finite).tolist(), np.flatnonzero(~finite).tolist()
    lowered = applicable_fhat(rule.min_clients, fhat, len(good), len(bad))
    if lowered is None or len(bad) > fhat:
        raise UsageError(f"rows {bad} hold NaN or infinity: more than fhat={fhat} allows")
    return run(source.take(good), lowered, [str(k) for k in good])
