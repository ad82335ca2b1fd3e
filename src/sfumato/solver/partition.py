"""From distances to fuzzy memberships, in one compiled sweep."""

import math
from functools import singledispatch
from typing import Any

import numpy as np
from llvmlite import ir

from sfumato.arrays import Array
from sfumato.engines.jit import intrinsic, kernel

_STRIP = 512  # rows at a time, so that a strip of distances stays in the first-level cache


@singledispatch
def partition(
    distance: Any, fuzzifier: float, *, raised: bool = False, noise: float = math.inf
) -> tuple[Any, Any]:
    """Memberships u (u^m if `raised`) and each row's share of the objective, sum u^m d.

    `distance` is (members, clusters, rows) and is overwritten; the results are
    (members, clusters, rows) and (members, rows). `noise` is the distance to a further cluster,
    which takes its share and is not returned. Device arrays register their own version.
    """
    distance = np.ascontiguousarray(distance)
    number = distance.dtype.type
    cost = np.empty((len(distance), distance.shape[2]), number)
    limits = np.finfo(number)
    # The floor shares a row at distance 0 among those clusters, with no division by zero.
    floor, noise = limits.tiny / limits.eps, min(noise, float(limits.max))
    settings = np.array([1 / (fuzzifier - 1), fuzzifier - 1, floor, noise, 1], number)
    _partition(distance, settings, raised, noise < limits.max, cost)
    return distance, cost


@intrinsic
def _power(_: Any, base: Any, exponent: Any) -> Any:
    """base^exponent for a base in [0, 1], in plain arithmetic that LLVM can vectorise.

    Accurate to a few units in the last place of the logarithm. Results too small to be
    multiplied safely become 0, since denormal numbers slow a processor down.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        real, whole = arguments[0].type, ir.IntType(base.bitwidth)
        single = base.bitwidth == 32
        mantissa_bits, bias, least = (23, 127, -80) if single else (52, 1023, -800)
        n_log_terms, n_exp_terms = (5, 8) if single else (11, 14)

        def polynomial(x: Any, coefficients: list[float]) -> Any:
            total = real(coefficients[-1])
            for coefficient in reversed(coefficients[:-1]):
                product = builder.fmul(total, x, flags=("contract",))
                total = builder.fadd(product, real(coefficient), flags=("contract",))
            return total

        # base = mantissa * 2^octave with the mantissa near 1, whose logarithm is an atanh series.
        bits = builder.bitcast(arguments[0], whole)
        from_root_half = builder.sub(bits, builder.bitcast(real(math.sqrt(0.5)), whole))
        octave = builder.ashr(from_root_half, whole(mantissa_bits))
        mantissa = builder.bitcast(
            builder.sub(bits, builder.shl(octave, whole(mantissa_bits))), real
        )
        ratio = builder.fdiv(builder.fsub(mantissa, real(1)), builder.fadd(mantissa, real(1)))
        series = [2 / math.log(2) / (2 * term + 1) for term in range(n_log_terms)]
        fraction = builder.fmul(ratio, polynomial(builder.fmul(ratio, ratio), series))
        small = ir.IntType(32)  # conversions of 64-bit integers do not vectorise on AVX2
        octave = builder.sitofp(octave if single else builder.trunc(octave, small), real)
        logarithm = builder.fmul(builder.fadd(octave, fraction), arguments[1])

        vanishes = builder.fcmp_ordered("<", logarithm, real(least))
        logarithm = builder.select(vanishes, real(least), logarithm)
        nearest = builder.fptosi(builder.fsub(logarithm, real(0.5)), small)
        rest = builder.fsub(logarithm, builder.sitofp(nearest, real))
        series = [math.log(2) ** term / math.factorial(term) for term in range(n_exp_terms)]
        biased = builder.add(nearest if single else builder.sext(nearest, whole), whole(bias))
        scale = builder.bitcast(builder.shl(biased, whole(mantissa_bits)), real)
        return builder.select(vanishes, real(0), builder.fmul(polynomial(rest, series), scale))

    return base(base, base), generate


@kernel
def _partition(distance: Array, settings: Array, raised: bool, noisy: bool, cost: Array) -> None:
    # With r = nearest / d and S = sum r^(1/(m-1)): u = r^(1/(m-1)) / S, u^m = u r S^(1-m),
    # and sum u^m d = nearest S^(1-m). No power can overflow, however near m is to 1.
    sharpness, excess, floor, noise, one = (
        settings[0],
        settings[1],
        settings[2],
        settings[3],
        settings[4],
    )
    n_members, n_clusters, n_rows = distance.shape
    nearest, total = np.empty(_STRIP, distance.dtype), np.empty(_STRIP, distance.dtype)
    for member in range(n_members):
        for start in range(0, n_rows, _STRIP):
            size = min(_STRIP, n_rows - start)
            for row in range(size):
                nearest[row], total[row] = noise, 0
            for cluster in range(n_clusters):
                strip = distance[member, cluster, start:]
                for row in range(size):
                    strip[row] = strip[row] if strip[row] > floor else floor
                    nearest[row] = strip[row] if strip[row] < nearest[row] else nearest[row]
            if noisy:
                for row in range(size):
                    total[row] = _power(nearest[row] / noise, sharpness)
            for cluster in range(n_clusters):
                strip = distance[member, cluster, start:]
                for row in range(size):
                    ratio = nearest[row] / strip[row]
                    share = _power(ratio, sharpness)
                    total[row] += share
                    strip[row] = share * ratio if raised else share
            costs = cost[member, start:]
            for row in range(size):
                inverse = one / total[row]
                shrink = _power(inverse, excess)
                costs[row] = nearest[row] * shrink
                total[row] = inverse * shrink if raised else inverse
            for cluster in range(n_clusters):
                strip = distance[member, cluster, start:]
                for row in range(size):
                    strip[row] *= total[row]
