"""The two innermost loops, unrolled so that their values stay in registers."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fedro_flwr.aggregators.engine.kernels.lanes import (
    LANES,
    Lanes,
    call_llvm,
    fetch_ahead,
    lanes_at,
)

SIDE = 4  # The side of a square block of inner products.
# How many of a block's rows are handled at once. Their running sums fill half the registers.
_AT_ONCE = LANES // 4


def network(pairs: Sequence[tuple[int, int]], block: int) -> Callable[..., None]:
    """Unroll a comparator network.

    The result, `f(memory, a, b)`, works in place on `block` consecutive lanes values from slot `a`
    and, if the network is wider than that, on as many from slot `b`.
    """
    width = 1 + max(map(max, pairs))

    @intrinsic
    def run(_: Any, memory: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            index = args[1].type
            slots = (builder.add(args[1 + i // block], index(i % block)) for i in range(width))
            starts = (builder.mul(slot, index(LANES)) for slot in slots)
            at = [lanes_at(context, builder, memory, args[0], start) for start in starts]
            v = _sorted(builder, pairs, [builder.load(place, align=1) for place in at])
            for place, value in zip(at, v, strict=True):
                builder.store(value, place, align=1)

        return types.void(memory, types.intp, types.intp), build

    return run


def fetching_network(pairs: Sequence[tuple[int, int]], ahead: int) -> Callable[..., Any]:
    """Unroll a comparator network that reads its values straight from the rows.

    The result, `f(rows, i, j, memory)`, sorts the lanes at j of the rows from i on, into the slots
    from i on. It returns lanes that are 0 unless a value is NaN or infinite.
    """
    width = 1 + max(map(max, pairs))

    @intrinsic
    def run(_: Any, rows: Any, i: Any, j: Any, memory: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            table = context.make_array(rows)(context, builder, args[0]).data
            row, index, values = types.CPointer(memory.dtype), args[1].type, []
            slots = [builder.add(args[1], index(k)) for k in range(width)]
            for slot in slots:
                address = builder.load(builder.gep(table, [slot]))
                start = builder.inttoptr(address, context.get_value_type(row))
                here, later = (
                    lanes_at(context, builder, row, start, builder.add(args[2], index(offset)))
                    for offset in (0, ahead)
                )
                fetch_ahead(builder, later, memory.dtype)
                values.append(builder.load(here, align=1))
            for slot, value in zip(slots, _sorted(builder, pairs, [*values]), strict=True):
                place = lanes_at(context, builder, memory, args[3], builder.mul(slot, index(LANES)))
                builder.store(value, place, align=1)
            return reduce(builder.fadd, (builder.fsub(x, x) for x in values))

        return Lanes(memory.dtype)(rows, types.intp, types.intp, memory), build

    return run


def _sorted(builder: Any, pairs: Sequence[tuple[int, int]], v: list[Any]) -> list[Any]:
    for i, j in pairs:
        v[i], v[j] = (
            builder.select(builder.fcmp_ordered(order, v[i], v[j]), v[i], v[j]) for order in "<>"
        )
    return v


def products(stride: int) -> Callable[..., None]:
    """Unroll the inner products of rows that lie `stride` apart.

    The result, `f(tile, i, j, size, out)`, adds the products of SIDE rows from row i with SIDE
    rows from row j to the matrix `out`. It reads `size` values, rounded up to whole vectors.
    """

    @intrinsic
    def run(_: Any, tile: Any, i: Any, j: Any, size: Any, out: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            _, i, j, size, _ = args
            index, width = size.type, LANES * 32 // tile.dtype.bitwidth  # One register's width.
            vector = ir.VectorType(context.get_value_type(tile.dtype), width)
            values = context.make_array(tile)(context, builder, args[0]).data
            matrix = context.make_array(out)(context, builder, args[4])

            def at(data: Any, kind: Any, row: Any, plus: int, length: Any, column: Any) -> Any:
                offset = builder.add(builder.mul(builder.add(row, index(plus)), length), column)
                return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())

            def rows_at(first: Any, rows: range, k: Any) -> list[Any]:
                places = (at(values, vector, first, r, index(stride), k) for r in rows)
                return [builder.load(place, align=8) for place in places]

            name = f"llvm.fmuladd.v{width}f{tile.dtype.bitwidth}"
            length = builder.extract_value(matrix.shape, 1)
            for top in range(0, SIDE, _AT_ONCE):
                rows = range(top, top + _AT_ONCE)
                cells = product(rows, range(SIDE))
                sums = {cell: cgutils.alloca_once_value(builder, vector(None)) for cell in cells}
                with cgutils.for_range_slice(builder, index(0), size, index(width)) as (k, _):
                    pairs = product(rows_at(i, rows, k), rows_at(j, range(SIDE), k))
                    for s, (a, b) in zip(sums.values(), pairs, strict=True):
                        builder.store(call_llvm(builder, name, vector, a, b, builder.load(s)), s)
                for r in rows:
                    row = _totals(builder, [builder.load(sums[r, c]) for c in range(SIDE)])
                    place = at(matrix.data, row.type, i, r, length, j)
                    builder.store(builder.fadd(builder.load(place, align=8), row), place, align=8)

        return types.void(tile, types.intp, types.intp, types.intp, out), build

    return run


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """The totals of SIDE vectors as one vector of doubles, by adding neighbouring lanes in turn."""

    def fold(a: Any, b: Any, count: int) -> Any:
        kind = ir.VectorType(ir.IntType(32), count)
        halves = (kind(list(range(start, 2 * count, 2))) for start in (0, 1))
        return builder.fadd(*(builder.shuffle_vector(a, b, half) for half in halves))

    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [fold(a, b, a.type.count) for a, b in pairs]
    (row,) = vectors
    while row.type.count > SIDE:
        row = fold(row, row, row.type.count // 2)
    return builder.fpext(row, ir.VectorType(ir.DoubleType(), SIDE))
