"""A SIMD value for Numba: neighbouring coordinates of one row, handled as one number.

Spelling the vectors out keeps the kernels' speed independent of the auto-vectoriser. There are as
many lanes as a register holds floats, since wider values would spill to memory.

Numba's cache does not notice edits to this file, `blocks` or `sums`: after such an edit, delete
the `__pycache__` beside them.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_jitable, register_model

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8
_I32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def call_llvm(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _splat(builder: Any, value: Any) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(blank, value, _I32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_I32, LANES), None))


def _first(builder: Any, count: Any) -> Any:
    """A mask of the first `count` lanes."""
    index = ir.Constant(ir.VectorType(count.type, LANES), list(range(LANES)))
    return builder.icmp_signed("<", index, _splat(builder, count))


def lanes_at(context: Any, builder: Any, kind: Any, memory: Any, index: Any) -> Any:
    """A pointer to the lanes that start at `memory[index]`, in a flat array or behind a pointer."""
    if isinstance(kind, types.Array):
        memory = context.make_array(kind)(context, builder, memory).data
    vector = context.get_value_type(Lanes(kind.dtype))
    return builder.bitcast(builder.gep(memory, [index]), vector.as_pointer())


def fetch_ahead(builder: Any, lanes: Any, dtype: Any) -> None:
    for line in range(0, LANES * dtype.bitwidth // 8, 64):
        place = builder.gep(builder.bitcast(lanes, cgutils.voidptr_t), [_I32(line)])
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), place, _I32(0), _I32(2), _I32(1))


def _convert(builder: Any, value: Any, vector: Any) -> Any:
    if value.type == vector:
        return value
    return (builder.fpext if vector.element == ir.DoubleType() else builder.fptrunc)(value, vector)


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """A raw address as a pointer to the dtype of the array `like`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(types.intp, like), build


@intrinsic
def load(_: Any, memory: Any, index: Any, count: Any) -> Any:
    """`memory[index:]`, reading at most `count` values. The other lanes are 0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        at = lanes_at(context, builder, memory, args[0], args[1])
        vector = context.get_value_type(signature.return_type)
        result = cgutils.alloca_once(builder, vector)
        full = builder.icmp_signed(">=", args[2], args[2].type(LANES))
        with builder.if_else(full, likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(at, align=1), result)
            with part:
                name = f"llvm.masked.load.v{LANES}f{memory.dtype.bitwidth}.p0"
                mask, zero = _first(builder, args[2]), ir.Constant(vector, None)
                builder.store(call_llvm(builder, name, vector, at, _I32(1), mask, zero), result)
        return builder.load(result)

    return Lanes(memory.dtype)(memory, types.intp, types.intp), build


@intrinsic
def store(_: Any, memory: Any, index: Any, value: Any, count: Any) -> Any:
    """Write at most `count` lanes to `memory[index:]`, rounded to its dtype."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = lanes_at(context, builder, memory, args[0], args[1])
        lanes = _convert(builder, args[2], context.get_value_type(Lanes(memory.dtype)))
        full = builder.icmp_signed(">=", args[3], args[3].type(LANES))
        with builder.if_else(full, likely=True) as (whole, part):
            with whole:
                builder.store(lanes, at, align=1)
            with part:
                name = f"llvm.masked.store.v{LANES}f{memory.dtype.bitwidth}.p0"
                call_llvm(
                    builder, name, ir.VoidType(), lanes, at, _I32(1), _first(builder, args[3])
                )

    return types.void(memory, types.intp, value, types.intp), build


@intrinsic
def prefetch(_: Any, memory: Any, index: Any) -> Any:
    """Ask for the lanes at `memory[index]` ahead of time. This never faults, even out of bounds."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        fetch_ahead(builder, lanes_at(context, builder, memory, *args), memory.dtype)

    return types.void(memory, types.intp), build


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A float32 or float64 in every lane."""
    return Lanes(value)(value), lambda _c, builder, _s, args: _splat(builder, args[0])


@intrinsic
def wide(_: Any, value: Any) -> Any:
    """Convert lanes to float64."""
    vector = ir.VectorType(ir.DoubleType(), LANES)
    return Lanes(types.float64)(value), lambda _c, builder, _s, a: _convert(builder, a[0], vector)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """The fused multiply-add a * b + c."""
    name = f"llvm.fmuladd.v{LANES}f{a.dtype.bitwidth}"
    return a(a, a, a), lambda _c, builder, _s, args: call_llvm(builder, name, args[0].type, *args)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, by halving."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = args[0]
        while (half := lanes.type.count // 2) > 0:
            picks = (list(range(start, start + half)) for start in (0, half))
            masks = (ir.Constant(ir.VectorType(_I32, half), pick) for pick in picks)
            lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, mask) for mask in masks))
        return builder.extract_element(lanes, _I32(0))

    return value.dtype(value), build


def _choice(comparison: str) -> Callable[..., Any]:
    @intrinsic
    def choose(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *args[:2]), *args[2:])

        return then(a, a, then, then), build

    return choose


if_less, if_equal = _choice("<"), _choice("==")


def _arithmetic(function: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda _c, builder, _s, args: getattr(builder, instruction)(*args)

    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Lanes) else None)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")


@register_jitable
def scratch(size: int, dtype: Any) -> np.ndarray:
    """Uninitialised memory that starts on a cache line, so that no load straddles two."""
    memory = np.empty(size + 16, dtype)
    return memory[(64 - np.intp(memory.ctypes.data) % 64) % 64 // memory.itemsize :]
