"""Sixteen floats as one value inside compiled kernels.

These are LLVM's portable vector operations, which become AVX-512, AVX2 or NEON code alike.
Offsets count elements of a C-contiguous array and are not checked.

Operations on the bits of sixteen lanes: for packed genotypes, and for long products.

Powers of sixteen floats at once. A scalar `pow` would cost more than a pass over the rows.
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

# By float width: mantissa bits, exponent bias, least octave kept, and terms of the two series.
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
    return -(-n_lanes // LANES)


class Lanes(types.Type):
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
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=4)

    return types.none(array, types.intp, Lanes(array.dtype)), generate


def _by_size(builder: Any, size: Any, at: Any, vector: Any, whole: Any, part: Any) -> None:
    """Emit `whole()` for sixteen lanes, and otherwise `part(lane, its address)` for each lane."""
    with builder.if_else(builder.icmp_signed("==", size, size.type(LANES)), likely=True) as arms:
        with arms[0]:
            whole()
        with arms[1], cgutils.for_range(builder, size) as loop:
            first = builder.bitcast(at, vector.element.as_pointer())
            part(loop.index, builder.gep(first, [loop.index]))


@intrinsic
def load_part(_: Any, array: Any, offset: Any, size: Any) -> Any:
    """The first `size` lanes, for the end of an array. The others are 1."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        at = _address(context, builder, array, *arguments[:2])
        vector = context.get_value_type(signature.return_type)
        value = cgutils.alloca_once_value(builder, vector([1.0] * LANES))

        def part(lane: Any, cell: Any) -> None:
            builder.store(
                builder.insert_element(builder.load(value), builder.load(cell), lane), value
            )

        _by_size(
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
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        at, lanes = _address(context, builder, array, *arguments[:2]), arguments[3]
        _by_size(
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
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        return builder.shuffle_vector(first, vector, everywhere)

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


def _choice(comparison: str) -> Any:
    @intrinsic
    def choose(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments), *arguments)

        return left(left, right), generate

    return choose


minimum, maximum = _choice("<"), _choice(">")


@intrinsic
def transpose(_: Any, source: Any, reads: Any, target: Any, writes: Any) -> Any:
    """Transpose a 16 x 16 square. `reads` and `writes` are (offset, stride, count) of its lines.

    Lines past the count that is read are zero, and those past the count written are dropped.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def places(side: int) -> list[tuple[Any, Any]]:
            """Each line's address, held at the last real line, and whether the line is real."""
            offset, stride, count = cgutils.unpack_tuple(builder, arguments[side + 1])
            found = []
            for line in map(count.type, range(LANES)):
                real = builder.icmp_signed("<", line, count)
                held = builder.select(real, line, builder.sub(count, count.type(1)))
                at = builder.add(offset, builder.mul(held, stride))
                found.append(
                    (_address(context, builder, signature.args[side], arguments[side], at), real)
                )
            return found

        zero = ir.Constant(context.get_value_type(Lanes(source.dtype)), None)
        lines = [builder.select(real, builder.load(at, align=4), zero) for at, real in places(0)]
        half, mask = LANES // 2, ir.VectorType(ir.IntType(32), LANES)
        zips = [mask([first + i // 2 + i % 2 * LANES for i in range(LANES)]) for first in (0, half)]
        for _ in range(4):  # four perfect shuffles of sixteen lines are a transposition
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
        for line, (at, _) in reversed(list(zip(lines, places(2), strict=True))):
            builder.store(line, at, align=4)

    triple = types.UniTuple(types.intp, 3)
    return types.none(source, triple, target, triple), generate


def _define(operation: Any, instruction: str) -> None:
    @type_callable(operation)
    def infer(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Lanes) and left == right else None

    @lower_builtin(operation, Lanes, Lanes)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=("contract",))


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


_WORD = ir.IntType(32)
_WORDS, _FLOATS = ir.VectorType(_WORD, LANES), ir.VectorType(ir.FloatType(), LANES)
_SINGLES = Lanes(types.float32)


def _each(value: int) -> Any:
    return _WORDS([value] * LANES)


def _everywhere(builder: Any, word: Any) -> Any:
    first = builder.insert_element(_WORDS(ir.Undefined), word, _WORD(0))
    return builder.shuffle_vector(first, first, _WORDS(None))


def _where_clear(builder: Any, words: Any, masks: Any) -> Any:
    is_clear = builder.icmp_unsigned("==", builder.and_(words, masks), _WORDS(None))
    return builder.select(is_clear, _FLOATS([1.0] * LANES), _FLOATS(None))


@intrinsic
def clear_in_words(_: Any, words: Any, offset: Any, bit: Any) -> Any:
    """1 where `bit` is clear, and else 0, for sixteen 32-bit words from `offset` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(words)(context, builder, arguments[0]).data
        at = builder.bitcast(builder.gep(data, [arguments[1]]), _WORDS.as_pointer())
        mask = builder.shl(_WORD(1), builder.trunc(arguments[2], _WORD))
        return _where_clear(builder, builder.load(at, align=4), _everywhere(builder, mask))

    return _SINGLES(words, types.intp, types.int64), generate


@intrinsic
def clear_in_pairs(_: Any, word: Any, bit: Any) -> Any:
    """1 where `bit`, 0 or 1, is clear, and else 0, for the sixteen pairs of bits in one word."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shift = _everywhere(builder, builder.trunc(arguments[1], _WORD))
        masks = builder.shl(_WORDS([4**lane for lane in range(LANES)]), shift)
        return _where_clear(builder, _everywhere(builder, arguments[0]), masks)

    return _SINGLES(types.uint32, types.int64), generate


@intrinsic
def fraction(_: Any, value: Any) -> Any:
    """The f in [1, 2) of |value| = f * 2**e."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        digits = builder.and_(builder.bitcast(arguments[0], _WORDS), _each(0x007FFFFF))
        return builder.bitcast(builder.or_(digits, _each(0x3F800000)), _FLOATS)

    return _SINGLES(_SINGLES), generate


@intrinsic
def exponent(_: Any, value: Any) -> Any:
    """The e of |value| = f * 2**e."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        unsigned = builder.shl(builder.bitcast(arguments[0], _WORDS), _each(1))
        return builder.sitofp(builder.sub(builder.lshr(unsigned, _each(24)), _each(127)), _FLOATS)

    return _SINGLES(_SINGLES), generate


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single = ir.FloatType()
        kind, name = (
            ir.FunctionType(single, [single, _FLOATS]),
            f"llvm.vector.reduce.fadd.v{LANES}f32",
        )
        add_up = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(add_up, [single(-0.0), arguments[0]], fastmath=("reassoc",))

    return types.float32(_SINGLES), generate


@intrinsic
def power(_: Any, base: Any, exponent: Any) -> Any:
    """base^exponent for a base in [0, 1], as 2^(exponent log2 base), to a few last places.

    Results too small to be multiplied safely become 0, since denormal numbers are slow.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        real_type, bits = arguments[0].type, base.dtype.bitwidth
        whole_type = ir.VectorType(ir.IntType(bits), LANES)
        narrow = ir.VectorType(ir.IntType(32), LANES)  # AVX2 converts no 64-bit integers
        mantissa_bits, bias, least, n_log_terms, n_exp_terms = _FORMATS[bits]
        shift = whole_type([mantissa_bits] * LANES)

        def real(value: float) -> Any:
            return real_type([float(value)] * LANES)

        def as_bits(value: Any) -> Any:
            return builder.bitcast(value, whole_type)

        def series(x: Any, terms: list[Any]) -> Any:
            """Estrin's scheme, whose products do not wait for one another as Horner's do."""
            while len(terms) > 1:
                pairs = zip(terms[::2], terms[1::2], strict=False)
                scaled = [(low, builder.fmul(high, x, flags=("contract",))) for low, high in pairs]
                joined = [builder.fadd(*pair, flags=("contract",)) for pair in scaled]
                terms, x = joined + terms[2 * len(joined) :], builder.fmul(x, x)
            return terms[0]

        # base = mantissa 2^octave with the mantissa near 1, whose logarithm is an atanh series.
        from_root_half = builder.sub(as_bits(arguments[0]), as_bits(real(math.sqrt(0.5))))
        octave = builder.ashr(from_root_half, shift)
        mantissa = builder.sub(as_bits(arguments[0]), builder.shl(octave, shift))
        mantissa = builder.bitcast(mantissa, real_type)
        octave = builder.sitofp(octave if bits == 32 else builder.trunc(octave, narrow), real_type)
        ratio = builder.fdiv(builder.fsub(mantissa, real(1)), builder.fadd(mantissa, real(1)))
        terms = [real(2 / math.log(2) / (2 * term + 1)) for term in range(n_log_terms)]
        fraction = builder.fmul(ratio, series(builder.fmul(ratio, ratio), terms))
        logarithm = builder.fmul(builder.fadd(octave, fraction), arguments[1])

        vanishes = builder.fcmp_ordered("<", logarithm, real(least))
        logarithm = builder.select(vanishes, real(least), logarithm)
        nearest = builder.fptosi(builder.fsub(logarithm, real(0.5)), narrow)
        rest = builder.fsub(logarithm, builder.sitofp(nearest, real_type))
        terms = [real(math.log(2) ** term / math.factorial(term)) for term in range(n_exp_terms)]
        nearest = nearest if bits == 32 else builder.sext(nearest, whole_type)
        scale = builder.shl(builder.add(nearest, whole_type([bias] * LANES)), shift)
        scale = builder.select(vanishes, real(0), builder.bitcast(scale, real_type))
        return builder.fmul(series(rest, terms), scale)

    return base(base, base), generate
