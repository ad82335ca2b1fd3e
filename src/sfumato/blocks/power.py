"""Powers of sixteen floats at once. A scalar `pow` would cost more than a pass over the rows."""

import math
from typing import Any

from llvmlite import ir

from sfumato.blocks.lanes import LANES
from sfumato.engines.jit import intrinsic

# By float width: mantissa bits, exponent bias, least octave kept, and terms of the two series.
_FORMATS = {32: (23, 127, -80, 5, 8), 64: (52, 1023, -800, 10, 14)}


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
