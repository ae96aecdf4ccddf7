"""A weighted mean in float64 is `mean(Σ weight * term(x, anchor), anchor)`.

The anchor is any one of the values x. Equal values must give their exact mean, and the largest
values must not overflow. For float32, summing in float64 ensures both. Doubles are summed as halves
of their differences from the anchor.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from fedro_flwr.aggregators.engine.kernels.lanes import Lanes, fma, splat, wide


def _by_dtype(single: Any, double: Any) -> Any:
    @intrinsic
    def choose(_: Any, value: Any, anchor: Any) -> Any:
        function = single if anchor.dtype == types.float32 else double

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return context.compile_internal(builder, function, signature, args)

        return Lanes(types.float64)(value, anchor), build

    return choose


term = _by_dtype(
    single=lambda x, anchor: wide(x),
    double=lambda x, anchor: fma(x, splat(0.5), anchor * splat(-0.5)),
)
mean = _by_dtype(
    single=lambda terms, anchor: terms,
    double=lambda terms, anchor: fma(anchor, splat(0.5), terms) * splat(2.0),
)
