"""Constrained Newton steps for admixture: proportions on the simplex, frequencies in a box."""

import numpy as np

from sfumato.arrays import Array, spans
from sfumato.blocks.dosages import hessian_index, in_panels
from sfumato.blocks.simd import LANES, load, maximum, minimum, splat, store
from sfumato.engines.jit import kernel, tight_kernel
from sfumato.engines.threads import parallel_map

LEAST_FREQUENCY = 1e-5
_RIDGE = 1e-6  # of a Hessian's diagonal, which is summed in float32
_SWEEPS = 12
# A step may shrink a frequency to no less than this share. Newton's method overshoots towards 0 on
# ln p, and could then only double the frequency at each step.
_SHRINKS_TO = 1 / 8
_AT_A_TIME = 512


def best_proportions(start: Array, gradients: Array, hessians: Array) -> tuple[Array, Array]:
    """One Newton step for each row: the maximum of its quadratic model on the simplex.

    Returns the new proportions and the predicted gains in log-likelihood.
    """
    proportions, gains = start.astype(np.float64, order="C"), np.zeros(len(start))
    parallel_map(
        lambda rows: _maximise_on_simplex(
            proportions[rows], gradients[rows], hessians[rows], gains[rows]
        ),
        spans(len(start), 8 * _AT_A_TIME),
    )
    return proportions, gains


def best_frequencies(sources: Array, sums: Array) -> Array:
    """One bounded Newton step for each variant's allele frequencies, shape (k, variants).

    `sums` are the gradients and Hessians from `Dosages.by_variants`.
    """
    (k, n_variants), panels = sources.shape, in_panels(sources, 0.5)
    sums, at = sums.astype(np.float32, copy=False), hessian_index(k)
    parallel_map(
        lambda batch: _maximise_in_box(
            panels[batch], sums[batch], at, np.empty((3, k, LANES), np.float32)
        ),
        spans(len(panels), _AT_A_TIME),
    )
    return panels.transpose(1, 0, 2).reshape(k, -1)[:, :n_variants]


@kernel
def _maximise_on_simplex(points: Array, gradients: Array, hessians: Array, gains: Array) -> None:
    """An active-set method, in place.

    The sum constraint is removed by eliminating the largest proportion, the pivot.
    """
    k = points.shape[1]
    slope, step, system = np.empty(k), np.empty(k), np.empty((k, k))
    is_free, moving = np.empty(k, np.bool_), np.empty(k, np.int64)
    for row in range(len(points)):
        point, hessian = points[row], hessians[row]
        for source in range(k):
            slope[source], is_free[source] = gradients[row, source], point[source] > 0
        for _ in range(4 * k):
            pivot, n_moving = 0, 0
            for source in range(k):
                pivot = source if point[source] > point[pivot] else pivot
            for source in range(k):
                if is_free[source] and source != pivot:
                    moving[n_moving], n_moving = source, n_moving + 1
            _newton_step(hessian, slope, moving[:n_moving], pivot, system, step)
            moving[n_moving] = pivot
            blocked, gain = _advance(point, slope, hessian, moving[: n_moving + 1], step)
            gains[row] += gain
            if blocked >= 0:
                is_free[blocked] = False
                continue
            steepest = pivot
            for source in range(k):
                if not is_free[source] and slope[source] > slope[steepest]:
                    steepest = source
            if steepest == pivot:
                break
            is_free[steepest] = True


@tight_kernel
def _newton_step(
    hessian: Array, slope: Array, moving: Array, pivot: int, system: Array, step: Array
) -> None:
    """Solve for the `step` of the `moving` sources by Cholesky. The pivot's step comes last."""
    size, corner = len(moving), hessian[pivot, pivot]
    for i in range(size):
        a = moving[i]
        ridge = _RIDGE * (hessian[a, a] + corner) + 1e-30
        step[i] = slope[a] - slope[pivot]
        for j in range(i + 1):
            b = moving[j]
            entry = hessian[a, b] - hessian[a, pivot] - hessian[b, pivot] + corner
            for inner in range(j):
                entry -= system[i, inner] * system[j, inner]
            if j < i:
                system[i, j] = entry / system[j, j]
                step[i] -= system[i, j] * step[j]
            else:
                system[i, i] = np.sqrt(max(entry, 0) + ridge)
        step[i] /= system[i, i]
    step[size] = 0
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            step[i] -= system[j, i] * step[j]
        step[i] /= system[i, i]
        step[size] -= step[i]


@tight_kernel
def _advance(
    point: Array, slope: Array, hessian: Array, moving: Array, step: Array
) -> tuple[int, float]:
    """Go as far along `step` as the simplex allows.

    Returns the source that reached 0 (or -1 if none did), and the gain.
    """
    length, blocked, gain = 1.0, -1, 0.0
    for i, source in enumerate(moving):
        if point[source] + length * step[i] < 0:
            length, blocked = -point[source] / step[i], source
    for i, source in enumerate(moving):
        change = length * step[i]
        gain += change * (slope[source] - change * hessian[source, source] / 2)
        point[source] = 0 if source == blocked else max(point[source] + change, 0)
        for other in range(len(point)):
            slope[other] -= change * hessian[source, other]
    return blocked, gain


@tight_kernel
def _maximise_in_box(panels: Array, sums: Array, at: Array, scratch: Array) -> None:
    """Coordinate ascent within bounds, in place, for `LANES` variants at a time."""
    slopes, lows, highs = scratch[0], scratch[1], scratch[2]
    one, least = splat(sums, 1), splat(sums, LEAST_FREQUENCY)
    shrink, tiny = splat(sums, _SHRINKS_TO), splat(sums, 1e-20)
    for panel in range(len(panels)):
        point, derivatives = panels[panel], sums[panel]
        for lane in range(0, len(at) * LANES, LANES):
            start = load(point, lane)
            store(slopes, lane, load(derivatives, lane))
            store(lows, lane, maximum(start * shrink, least))
            store(highs, lane, one - maximum((one - start) * shrink, least))
        for _ in range(_SWEEPS):
            for source in range(len(at)):
                lane = source * LANES
                before, curvature = load(point, lane), load(derivatives, at[source, source] * LANES)
                after = before + load(slopes, lane) / (curvature + tiny)
                after = minimum(maximum(after, load(lows, lane)), load(highs, lane))
                store(point, lane, after)
                for other in range(len(at)):
                    slope_change = (after - before) * load(derivatives, at[source, other] * LANES)
                    store(slopes, other * LANES, load(slopes, other * LANES) - slope_change)
