"""Stacked bars as SVG paths, one for each source, so that a thousand bars take a few kilobytes."""

import numpy as np

from sfumato.arrays import Array

HEIGHT = 200


def bar_paths(bars: Array) -> list[tuple[int, str]]:
    """Each source with its path, in a box of (bars, `HEIGHT`). Later paths cover earlier ones."""
    tops = np.rint(HEIGHT * np.cumsum(bars, axis=1)).astype(int)
    is_seen = np.diff(tops, axis=1, prepend=0).any(axis=0)
    return [(source, _steps(tops[:, source])) for source in np.flatnonzero(is_seen)[::-1].tolist()]


def _steps(heights: Array) -> str:
    starts = np.flatnonzero(np.diff(heights, prepend=-1))
    rises, widths = np.diff(heights[starts], prepend=0), np.diff(starts, append=len(heights))
    steps = "".join(f"v{-rise}h{width}" for rise, width in zip(rises, widths, strict=True))
    return f"M0 {HEIGHT}{steps}V{HEIGHT}z"
