"""Nearest neighbours from a table of distances. Of two at one distance, the earlier is nearer."""

import numpy as np

from sfumato.arrays import Array
from sfumato.engines.jit import tight_kernel

_STRIP = 32


def nearest(
    distances: Array, count: int, start: int = 0, stop: int | None = None
) -> tuple[Array, Array]:
    """Positions and distances (queries, count) of the least in each row, nearest first.

    Only columns from `start` to `stop` are candidates. Places that stay empty, for want of finite
    distances, hold position `start` at an infinite distance.
    """
    positions = np.full((len(distances), count), start, np.int64)
    least = np.full((len(distances), count), np.inf, distances.dtype)
    stop = distances.shape[1] if stop is None else min(stop, distances.shape[1])
    _select(np.ascontiguousarray(distances), start, stop, positions, least)
    return positions, least


@tight_kernel
def _select(distances: Array, start: int, stop: int, positions: Array, least: Array) -> None:
    last = least.shape[1] - 1
    for query in range(len(distances)):
        kept, where = least[query], positions[query]
        for first in range(start, stop, _STRIP):
            strip, worst = distances[query, first : min(first + _STRIP, stop)], kept[last]
            # Most strips hold nothing nearer, which one vector comparison shows.
            any_nearer = False
            for offset in range(len(strip)):
                any_nearer |= strip[offset] < worst
            if not any_nearer:
                continue
            for offset in range(len(strip)):
                distance, place = strip[offset], last
                if distance < kept[last]:
                    while place > 0 and distance < kept[place - 1]:
                        kept[place], where[place] = kept[place - 1], where[place - 1]
                        place -= 1
                    kept[place], where[place] = distance, first + offset
