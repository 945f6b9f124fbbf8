"""Moving lanes to and from arrays. Offsets count elements of a C-contiguous float32 array of any shape."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from splat_core.kernels.lanes import EVEN_AND_ODD, FLOATS, INTS, LANES, lanes_type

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
        # Without AVX-512, a masked store is many times slower than a plain one.
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(args[3], address, align=4)
            with part:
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


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    for _ in range(4):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [builder.shuffle_vector(a, b, half) for half in EVEN_AND_ODD for a, b in pairs]
    return vectors


def _row_addresses(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """From a table, its first row and column, and how many of each. The last row stands in for those past it."""
    table, row, rows, column, columns = args[:5]
    width = builder.extract_value(context.make_array(signature.args[0])(context, builder, table).shape, 1)
    corner, last = builder.add(builder.mul(row, width), column), builder.sub(rows, rows.type(1))
    steps = (builder.select(builder.icmp_signed("<", last, last.type(k)), last, last.type(k)) for k in range(LANES))
    offsets = [builder.add(corner, builder.mul(step, width)) for step in steps]
    return [_address(context, builder, signature, (table, offset), columns) for offset in offsets]


@intrinsic
def load_columns(_: Any, table: Any, row: Any, rows: Any, column: Any, columns: Any) -> Any:
    """Up to 16 columns of up to 16 rows, with a lane for each row. Spare lanes repeat the last; spare columns are 0."""
    result = types.UniTuple(lanes_type, LANES)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask, addresses = _first(builder, args[4]), _row_addresses(context, builder, signature, args)
        vectors = [_masked(builder, "load", FLOATS, address, _ALIGNMENT, mask, FLOATS(0.0)) for address in addresses]
        return context.make_tuple(builder, result, _transposed(builder, vectors))

    return result(table, *[types.int64] * 4), generate


@intrinsic
def store_columns(_: Any, table: Any, row: Any, rows: Any, column: Any, columns: Any, vectors: Any) -> Any:
    """The reverse, from a tuple of up to 16. Spare lanes are ignored."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        given, mask = cgutils.unpack_tuple(builder, args[5]), _first(builder, args[4])
        lines = _transposed(builder, given + [FLOATS(0.0)] * (LANES - len(given)))
        # Backwards, so that the last row's own lane overwrites the spare ones.
        for line, address in reversed(list(zip(lines, _row_addresses(context, builder, signature, args), strict=True))):
            _masked(builder, "store", ir.VoidType(), line, address, _ALIGNMENT, mask)

    return types.void(table, *[types.int64] * 4, vectors), generate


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
