"""SIMD vectors of sixteen floats, as a type for Numba kernels.

Each float is a lane of the vector. The intrinsics emit LLVM's portable vector instructions, which
compile to AVX-512, AVX2 or NEON. Offsets count elements of a C-contiguous array, and are not
checked. Kernels call an intrinsic without its first parameter, which is Numba's typing context.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from sfumato.arrays import Array
from sfumato.engines.jit import intrinsic

LANES = 16
_CACHE_LINE = 64
_WORD = ir.IntType(32)
_WORDS, _FLOATS = ir.VectorType(_WORD, LANES), ir.VectorType(ir.FloatType(), LANES)

# For `power`, by float width: mantissa bits, exponent bias, the lowest log2 of a result that is not
# flushed to 0, and the numbers of terms in the series for log and exp.
_FORMATS = {32: (23, 127, -80, 5, 8), 64: (52, 1023, -800, 10, 14)}


def aligned(shape: tuple[int, ...], dtype: DTypeLike, allocate: Any = np.empty) -> Array:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + _CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return aligned(shape, dtype, np.zeros)


def n_panels(n_lanes: int) -> int:
    """How many vectors it takes to hold this many lanes."""
    return -(-n_lanes // LANES)


class Lanes(types.Type):
    """The Numba type of a vector."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, array_type: Any, value: Any, offset: Any) -> Any:
    array = context.make_array(array_type)(context, builder, value)
    vector = context.get_value_type(Lanes(array_type.dtype))
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The sixteen elements of `array` from `offset` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a vector to `array` at `offset`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=4)

    return types.none(array, types.intp, Lanes(array.dtype)), generate


def _branch_on_size(builder: Any, size: Any, at: Any, vector: Any, whole: Any, part: Any) -> None:
    """Emit `whole()` if `size` is sixteen, and otherwise `part(lane, address)` for each lane."""
    with builder.if_else(builder.icmp_signed("==", size, size.type(LANES)), likely=True) as arms:
        with arms[0]:
            whole()
        with arms[1], cgutils.for_range(builder, size) as loop:
            first = builder.bitcast(at, vector.element.as_pointer())
            part(loop.index, builder.gep(first, [loop.index]))


@intrinsic
def load_part(_: Any, array: Any, offset: Any, size: Any) -> Any:
    """Load only `size` elements, as at the end of an array. The other lanes are 1."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        at = _address(context, builder, array, *arguments[:2])
        vector = context.get_value_type(signature.return_type)
        value = cgutils.alloca_once_value(builder, vector([1.0] * LANES))

        def part(lane: Any, cell: Any) -> None:
            builder.store(
                builder.insert_element(builder.load(value), builder.load(cell), lane), value
            )

        _branch_on_size(
            builder,
            arguments[2],
            at,
            vector,
            lambda: builder.store(builder.load(at, align=4), value),
            part,
        )
        return builder.load(value)

    return Lanes(array.dtype)(array, types.intp, types.intp), generate


@intrinsic
def store_part(_: Any, array: Any, offset: Any, size: Any, value: Any) -> Any:
    """Store only the first `size` lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        at, lanes = _address(context, builder, array, *arguments[:2]), arguments[3]
        _branch_on_size(
            builder, arguments[2], at, lanes.type, lambda: builder.store(lanes, at, align=4),
            lambda lane, cell: builder.store(builder.extract_element(lanes, lane), cell),
        )  # fmt: skip

    return types.none(array, types.intp, types.intp, Lanes(array.dtype)), generate


@intrinsic
def splat(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, in the float type of the array `like`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar = context.cast(builder, arguments[1], value, like.dtype)
        vector = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        first = builder.insert_element(vector, scalar, ir.IntType(32)(0))
        all_from_first = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        return builder.shuffle_vector(first, vector, all_from_first)

    return Lanes(like.dtype)(like, value), generate


@intrinsic
def capped_difference(_: Any, left: Any, right: Any, cap: Any) -> Any:
    """min(|left - right|, cap) in each lane, and `cap` where either is NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0].type
        name = f"llvm.fabs.v{LANES}f{left.dtype.bitwidth}"
        fabs = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector]), name
        )
        size = builder.call(fabs, [builder.fsub(arguments[0], arguments[1])])
        return builder.select(builder.fcmp_ordered("<", size, arguments[2]), size, arguments[2])

    return left(left, right, cap), generate


def _select_by(comparison: str) -> Any:
    """An intrinsic that takes the left lane where `comparison` holds, and otherwise the right."""

    @intrinsic
    def choose(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments), *arguments)

        return left(left, right), generate

    return choose


minimum, maximum = _select_by("<"), _select_by(">")


@intrinsic
def transpose(_: Any, source: Any, reads: Any, target: Any, writes: Any) -> Any:
    """Transpose a 16 x 16 block. `reads` and `writes` are the (offset, stride, count) of its rows.

    Rows beyond the count that is read are zero, and those beyond the count written are dropped.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def addresses(side: int) -> list[tuple[Any, Any]]:
            """Each row's address, clamped to the last valid row, and whether it is valid."""
            offset, stride, count = cgutils.unpack_tuple(builder, arguments[side + 1])
            result = []
            for line in map(count.type, range(LANES)):
                is_valid = builder.icmp_signed("<", line, count)
                clamped = builder.select(is_valid, line, builder.sub(count, count.type(1)))
                at = builder.add(offset, builder.mul(clamped, stride))
                result.append(
                    (
                        _address(context, builder, signature.args[side], arguments[side], at),
                        is_valid,
                    )
                )
            return result

        zero = ir.Constant(context.get_value_type(Lanes(source.dtype)), None)
        lines = [
            builder.select(is_valid, builder.load(at, align=4), zero)
            for at, is_valid in addresses(0)
        ]
        half, mask = LANES // 2, ir.VectorType(ir.IntType(32), LANES)
        zips = [mask([first + i // 2 + i % 2 * LANES for i in range(LANES)]) for first in (0, half)]
        for _ in range(4):  # four perfect shuffles of sixteen rows are a transposition
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
        for line, (at, _) in reversed(list(zip(lines, addresses(2), strict=True))):
            builder.store(line, at, align=4)

    triple = types.UniTuple(types.intp, 3)
    return types.none(source, triple, target, triple), generate


def _overload(operation: Any, instruction: str) -> None:
    """Overload an arithmetic operator for vectors."""

    @type_callable(operation)
    def infer(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Lanes) and left == right else None

    @lower_builtin(operation, Lanes, Lanes)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=("contract",))


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")
_overload(operator.truediv, "fdiv")


# Operations on bits, for packed genotypes and for products that would underflow.

_FLOAT32_LANES = Lanes(types.float32)


def _constant_words(value: int) -> Any:
    return _WORDS([value] * LANES)


def _broadcast_word(builder: Any, word: Any) -> Any:
    first = builder.insert_element(_WORDS(ir.Undefined), word, _WORD(0))
    return builder.shuffle_vector(first, first, _WORDS(None))


def _where_clear(builder: Any, words: Any, masks: Any) -> Any:
    """1.0 in the lanes where `words & masks` is 0, and 0.0 in the others."""
    is_clear = builder.icmp_unsigned("==", builder.and_(words, masks), _WORDS(None))
    return builder.select(is_clear, _FLOATS([1.0] * LANES), _FLOATS(None))


@intrinsic
def clear_in_words(_: Any, words: Any, offset: Any, bit: Any) -> Any:
    """1 where `bit` is clear, and else 0, for sixteen 32-bit words from `offset` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(words)(context, builder, arguments[0]).data
        at = builder.bitcast(builder.gep(data, [arguments[1]]), _WORDS.as_pointer())
        mask = builder.shl(_WORD(1), builder.trunc(arguments[2], _WORD))
        return _where_clear(builder, builder.load(at, align=4), _broadcast_word(builder, mask))

    return _FLOAT32_LANES(words, types.intp, types.int64), generate


@intrinsic
def clear_in_pairs(_: Any, word: Any, bit: Any) -> Any:
    """1 where `bit`, 0 or 1, is clear, and else 0, for the sixteen pairs of bits in one word."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shift = _broadcast_word(builder, builder.trunc(arguments[1], _WORD))
        masks = builder.shl(_WORDS([4**lane for lane in range(LANES)]), shift)
        return _where_clear(builder, _broadcast_word(builder, arguments[0]), masks)

    return _FLOAT32_LANES(types.uint32, types.int64), generate


@intrinsic
def fraction(_: Any, value: Any) -> Any:
    """The mantissa f in [1, 2), where |value| = f * 2**e."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        digits = builder.and_(builder.bitcast(arguments[0], _WORDS), _constant_words(0x007FFFFF))
        return builder.bitcast(builder.or_(digits, _constant_words(0x3F800000)), _FLOATS)

    return _FLOAT32_LANES(_FLOAT32_LANES), generate


@intrinsic
def exponent(_: Any, value: Any) -> Any:
    """The binary exponent e, where |value| = f * 2**e with f in [1, 2)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        unsigned = builder.shl(builder.bitcast(arguments[0], _WORDS), _constant_words(1))
        return builder.sitofp(
            builder.sub(builder.lshr(unsigned, _constant_words(24)), _constant_words(127)), _FLOATS
        )

    return _FLOAT32_LANES(_FLOAT32_LANES), generate


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    """The sum of the sixteen lanes of a float32 vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single = ir.FloatType()
        function_type, name = (
            ir.FunctionType(single, [single, _FLOATS]),
            f"llvm.vector.reduce.fadd.v{LANES}f32",
        )
        reduce = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(reduce, [single(-0.0), arguments[0]], fastmath=("reassoc",))

    return types.float32(_FLOAT32_LANES), generate


@intrinsic
def power(_: Any, base: Any, exponent: Any) -> Any:
    """base**exponent for a base in [0, 1], accurate to a few units in the last place.

    It is computed as 2**(exponent * log2(base)), since a scalar `pow` for each membership would
    cost more than a pass over the rows. Very small results become 0, because denormals are slow.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        real_type, bits = arguments[0].type, base.dtype.bitwidth
        int_type = ir.VectorType(ir.IntType(bits), LANES)
        narrow = ir.VectorType(ir.IntType(32), LANES)  # AVX2 converts no 64-bit integers
        mantissa_bits, bias, lowest, n_log_terms, n_exp_terms = _FORMATS[bits]
        shift = int_type([mantissa_bits] * LANES)

        def real(value: float) -> Any:
            return real_type([float(value)] * LANES)

        def as_bits(value: Any) -> Any:
            return builder.bitcast(value, int_type)

        def series(x: Any, terms: list[Any]) -> Any:
            """A polynomial in x by Estrin's scheme, which pipelines better than Horner's."""
            while len(terms) > 1:
                pairs = zip(terms[::2], terms[1::2], strict=False)
                scaled = [(low, builder.fmul(high, x, flags=("contract",))) for low, high in pairs]
                joined = [builder.fadd(*pair, flags=("contract",)) for pair in scaled]
                terms, x = joined + terms[2 * len(joined) :], builder.fmul(x, x)
            return terms[0]

        # base = mantissa * 2**octave, with a mantissa near 1 whose log is an atanh series.
        from_root_half = builder.sub(as_bits(arguments[0]), as_bits(real(math.sqrt(0.5))))
        octave = builder.ashr(from_root_half, shift)
        mantissa = builder.sub(as_bits(arguments[0]), builder.shl(octave, shift))
        mantissa = builder.bitcast(mantissa, real_type)
        octave = builder.sitofp(octave if bits == 32 else builder.trunc(octave, narrow), real_type)
        ratio = builder.fdiv(builder.fsub(mantissa, real(1)), builder.fadd(mantissa, real(1)))
        terms = [real(2 / math.log(2) / (2 * term + 1)) for term in range(n_log_terms)]
        fraction = builder.fmul(ratio, series(builder.fmul(ratio, ratio), terms))
        logarithm = builder.fmul(builder.fadd(octave, fraction), arguments[1])

        # 2**logarithm = 2**nearest * 2**remainder, the latter by a Taylor series.
        underflows = builder.fcmp_ordered("<", logarithm, real(lowest))
        logarithm = builder.select(underflows, real(lowest), logarithm)
        nearest = builder.fptosi(builder.fsub(logarithm, real(0.5)), narrow)
        remainder = builder.fsub(logarithm, builder.sitofp(nearest, real_type))
        terms = [real(math.log(2) ** term / math.factorial(term)) for term in range(n_exp_terms)]
        nearest = nearest if bits == 32 else builder.sext(nearest, int_type)
        scale = builder.shl(builder.add(nearest, int_type([bias] * LANES)), shift)
        scale = builder.select(underflows, real(0), builder.bitcast(scale, real_type))
        return builder.fmul(series(remainder, terms), scale)

    return base(base, base), generate
