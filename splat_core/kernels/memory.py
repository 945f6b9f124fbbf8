"""Moving lanes to and from arrays. Offsets count elements of a C-contiguous float32 array of any shape."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from splat_core.kernels.lanes import FLOATS, INTS, LANES, lanes_type

_ALIGNMENT = ir.IntType(32)(4)
_QUAD = ir.VectorType(ir.FloatType(), 4)


def _address(context: Any, builder: Any, signature: Any, args: Any, count: Any) -> Any:
    array, offset = context.make_array(signature.args[0])(context, builder, args[0]), args[1]
    if signature.args[0].dtype != types.float32 or signature.args[0].layout != "C":
        raise TypeError(f"Lanes need a C-contiguous float32 array, not {signature.args[0]}.")
    if context.enable_boundscheck:
        used = builder.select(builder.icmp_signed("<", count, count.type(LANES)), count, count.type(LANES))
        for end in (offset, builder.add(offset, builder.sub(used, used.type(1)))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [offset]), FLOATS.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    single = builder.insert_element(INTS(ir.Undefined), builder.trunc(count, ir.IntType(32)), ir.IntType(32)(0))
    return builder.icmp_signed("<", INTS(list(range(LANES))), builder.shuffle_vector(single, single, INTS(None)))


def _masked(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.masked.{name}.v16f32.p0")
    return builder.call(function, values)


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Reads at most `count` values, for the end of a row; the other lanes are zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, args[2])
        return _masked(builder, "load", FLOATS, address, _ALIGNMENT, _first(builder, args[2]), FLOATS(0.0))

    return lanes_type(array, types.int64, types.int64), generate


@intrinsic
def store_first(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, args[2])
        _masked(builder, "store", ir.VoidType(), args[3], address, _ALIGNMENT, _first(builder, args[2]))

    return types.void(array, types.int64, types.int64, lanes_type), generate


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, args[1].type(LANES)), align=4)

    return lanes_type(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, args[1].type(LANES)), align=4)

    return types.void(array, types.int64, lanes_type), generate


def _quad_addresses(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    offset = args[1]
    starts = [builder.add(offset, offset.type(quad * LANES)) for quad in range(4)]
    addresses = [_address(context, builder, signature, (args[0], start), offset.type(4)) for start in starts]
    return [builder.bitcast(address, _QUAD.as_pointer()) for address in addresses]


def _pick(builder: Any, a: Any, b: Any, indices: range) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(indices))(list(indices)))


@intrinsic
def load_quads(_: Any, array: Any, offset: Any) -> Any:
    """Four values from each of four vectors in a row: one line of pixels across four 4x4 blocks."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.load(at, align=4) for at in _quad_addresses(context, builder, signature, args))
        return _pick(builder, _pick(builder, a, b, range(8)), _pick(builder, c, d, range(8)), range(LANES))

    return lanes_type(array, types.int64), generate


@intrinsic
def store_quads(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for quad, at in enumerate(_quad_addresses(context, builder, signature, args)):
            builder.store(_pick(builder, args[2], args[2], range(4 * quad, 4 * quad + 4)), at, align=4)

    return types.void(array, types.int64, lanes_type), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Starts bringing the values at `offset` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, word = _address(context, builder, signature, args, args[1].type(1)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # To read, kept close, as data.

    return types.void(array, types.int64), generate
