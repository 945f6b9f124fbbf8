"""Sixteen float32 values as one Numba value, with arithmetic and comparisons.

LLVM's auto-vectorizer gives up on loops with many running sums, and on most CPUs uses half the register width.
Stating the vectors outright is certain, and LLVM still lowers them to whatever the CPU has (AVX-512, AVX2, NEON).
Plain numbers mix freely with lanes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
Lanes: TypeAlias = Any

FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(ir.IntType(32), LANES)
EVEN_AND_ODD = [INTS(list(range(start, 2 * LANES, 2))) for start in (0, 1)]
"""Shuffles of a pair of vectors."""
_FLAGS = ir.VectorType(ir.IntType(1), LANES)


class _VectorType(types.Type):
    pass


lanes_type, _mask = _VectorType("lanes"), _VectorType("lane_mask")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, FLOATS if kind == lanes_type else _FLAGS)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _VectorType):
        return value
    single = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(FLOATS(ir.Undefined), single, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INTS(None))


def _call(builder: Any, name: str, *values: Any) -> Any:
    signature = ir.FunctionType(FLOATS, [FLOATS] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v16f32"), values)


def _lanewise(arity: int, emit: Callable[..., Any], result: Any = lanes_type) -> Any:
    """An intrinsic from a function of an IR builder and vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(
            builder, *(_as_vector(context, builder, *pair) for pair in zip(values, signature.args, strict=True))
        )

    # Numba reads the number of arguments from the signature.
    by_arity = {
        1: lambda _, a: (result(a), generate),
        2: lambda _, a, b: (result(a, b), generate),
        3: lambda _, a, b, c: (result(a, b, c), generate),
    }
    return intrinsic(by_arity[arity])


def _overload_operator(function: Any, emit: Callable[..., Any], result: Any = lanes_type) -> None:
    operation = _lanewise(2, emit, result)

    @overload(function, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 (Numba wants both signatures identical)
        if isinstance(a, _VectorType) or isinstance(b, _VectorType):
            return lambda a, b: operation(a, b)
        return None


for _function, _in_place, _name in [
    (operator.add, operator.iadd, "fadd"),
    (operator.sub, operator.isub, "fsub"),
    (operator.mul, operator.imul, "fmul"),
    (operator.truediv, operator.itruediv, "fdiv"),
]:
    _overload_operator(_function, getattr(ir.IRBuilder, _name))
    _overload_operator(_in_place, getattr(ir.IRBuilder, _name))
for _function, _sign in [
    (operator.lt, "<"),
    (operator.le, "<="),
    (operator.gt, ">"),
    (operator.ge, ">="),
    (operator.eq, "=="),
]:
    _overload_operator(_function, lambda builder, a, b, sign=_sign: builder.fcmp_ordered(sign, a, b), _mask)
_overload_operator(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), _mask)
_overload_operator(operator.and_, ir.IRBuilder.and_, _mask)
_overload_operator(operator.or_, ir.IRBuilder.or_, _mask)


@overload(operator.neg, jit_options={"forceinline": True})
def _(a):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    return (lambda a: a * -1.0) if a == lanes_type else None


def _polynomial(builder: Any, x: Any, highest: float, *others: float) -> Any:
    result = FLOATS(highest)
    for coefficient in others:
        result = _call(builder, "fmuladd", result, x, FLOATS(coefficient))
    return result


def _emit_log(builder: Any, value: Any) -> Any:
    """For positive, finite values. The mantissa is taken from √½ to √2, where the series of artanh is short."""
    pattern = builder.bitcast(value, INTS)
    exponent = builder.ashr(builder.sub(pattern, INTS(0x3F3504F3)), INTS(23))
    mantissa = builder.bitcast(builder.sub(pattern, builder.shl(exponent, INTS(23))), FLOATS)
    s = builder.fdiv(builder.fsub(mantissa, FLOATS(1.0)), builder.fadd(mantissa, FLOATS(1.0)))
    series = builder.fmul(s, _polynomial(builder, builder.fmul(s, s), 2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0))
    return _call(builder, "fmuladd", builder.sitofp(exponent, FLOATS), FLOATS(math.log(2)), series)


def _emit_exp2(builder: Any, power: Any) -> Any:
    """Relative error under 3e-7 for powers within ±126."""
    rounder = FLOATS(12582912.0)  # Adding 1.5·2²³ leaves the nearest integer in the low mantissa bits.
    shifted = builder.fadd(power, rounder)
    fraction = builder.fsub(power, builder.fsub(shifted, rounder))
    coefficients = 1.32764720e-3, 9.67554133e-3, 5.55071327e-2, 2.40221197e-1, 6.93146967e-1, 1.00000007
    result = _polynomial(builder, fraction, *coefficients)
    exponent = builder.shl(builder.bitcast(shifted, INTS), INTS(23))
    return builder.bitcast(builder.add(builder.bitcast(result, INTS), exponent), FLOATS)


spread = _lanewise(1, lambda builder, a: a)
absolute = _lanewise(1, lambda builder, a: _call(builder, "fabs", a))
sqrt = _lanewise(1, lambda builder, a: _call(builder, "sqrt", a))
ceil = _lanewise(1, lambda builder, a: _call(builder, "ceil", a))
floor = _lanewise(1, lambda builder, a: _call(builder, "floor", a))
exp2 = _lanewise(1, _emit_exp2)
log = _lanewise(1, _emit_log)
maximum = _lanewise(2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _lanewise(2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
fma = _lanewise(3, lambda builder, a, b, c: _call(builder, "fmuladd", a, b, c))
where = _lanewise(3, ir.IRBuilder.select)
bits = _lanewise(
    1, lambda builder, mask: builder.zext(builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(64)), types.int64
)


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return types.float32(lanes_type, types.int64), lambda context, builder, signature, args: builder.extract_element(
        *args
    )


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """Lane i is the sum of the i-th of up to 16 vectors; folding them in pairs shares the shuffles."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        level = cgutils.unpack_tuple(builder, args[0])
        level += [FLOATS(0.0)] * (LANES - len(level))
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=True)
            level = [builder.fadd(*(builder.shuffle_vector(a, b, half) for half in EVEN_AND_ODD)) for a, b in pairs]
        return level[0]

    return lanes_type(vectors), generate
