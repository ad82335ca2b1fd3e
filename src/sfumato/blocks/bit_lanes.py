"""Operations on the bits of sixteen lanes: for packed genotypes, and for long products."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from sfumato.blocks.lanes import LANES, Lanes
from sfumato.engines.jit import intrinsic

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
