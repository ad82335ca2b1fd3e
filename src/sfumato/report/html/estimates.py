"""The report's section on a latent class model: its fit, its shares and a profile plot."""

import numpy as np
import pandas as pd

from sfumato.analysis.formatting import figure
from sfumato.analysis.inference.model_tables import (
    INDEX_TITLES,
    Estimates,
    index_text,
    item_text,
    with_errors,
)
from sfumato.arrays import Array
from sfumato.report.html.common import Content

_MOST_LINES, _MOST_CLASSES, _MOST_RESIDUALS = 60, 12, 5
_LARGE_RESIDUAL = 3.84  # the 5% point of X2 with 1 df, the customary limit
_DODGE = 0.5  # the part of a line's height over which the classes' intervals are spread


def estimates_content(estimates: Estimates) -> Content | None:
    """None if there are too many classes to show side by side."""
    if (k := len(estimates.shares)) > _MOST_CLASSES:
        return None
    shown, n_lines = estimates.leading_items(_MOST_LINES)
    is_mean = shown["level"].isna()
    residuals = estimates.residuals.query("bvr > @_LARGE_RESIDUAL").head(_MOST_RESIDUALS)
    indices = estimates.fit.dropna()
    return {
        "fit": [[INDEX_TITLES[str(name)], index_text(str(name), x)] for name, x in indices.items()],
        "shares": with_errors(estimates.shares),
        "assigned": list(map(figure, estimates.shares["assigned"])),
        "lines": list(
            zip(_labels(shown, k), np.reshape(with_errors(shown), (-1, k)).tolist(), strict=True)
        ),
        "n_more": n_lines - len(shown) // k,
        "plots": [
            _profile_plot(part, k) for part in (shown[~is_mean], shown[is_mean]) if len(part)
        ],
        "residuals": [
            [str(row.column), str(row.other), f"{row.bvr:.1f}"] for row in residuals.itertuples()
        ],
        "notes": estimates.notes,
    }


def _labels(items: pd.DataFrame, k: int) -> list[str]:
    return list(map(item_text, items["column"][::k], items["level"][::k]))


def _profile_plot(items: pd.DataFrame, k: int) -> Content:
    """A path, points and intervals for each class, in a box 100 wide with one unit for each line.

    Means are shown in standard deviations from the overall mean, so that they share one axis.
    """
    figures = items[["estimate", "low", "high"]].to_numpy(float).T
    title, ticks = "Probability of each answer", np.linspace(0, 1, 5)
    if items["level"].isna().all():
        figures = (figures - items["overall"].to_numpy()) / items["sd"].to_numpy().clip(1e-300)
        reach = np.ceil(np.nan_to_num(np.abs(figures[0])).max() + 0.25)
        title = "Mean, in standard deviations from everyone's"
        ticks = np.linspace(-reach, reach, 5)
    places = (100 * (figures - ticks[0]) / np.ptp(ticks)).clip(0, 100).reshape(3, -1, k)
    heights = np.arange(places.shape[1])[:, None] + 0.5 + _DODGE * ((np.arange(k) + 0.5) / k - 0.5)
    return {
        "title": title,
        "ticks": [f"{tick:g}" for tick in ticks],
        "labels": _labels(items, k),
        "classes": [_class_paths(places[:, :, c], heights[:, c]) for c in range(k)],
    }


def _class_paths(places: Array, heights: Array) -> Content:
    centres, lows, highs = places
    points = [f"{x:.1f} {y:.2f}" for x, y in zip(centres, heights, strict=True) if np.isfinite(x)]
    intervals = zip(lows, highs, heights, strict=True)
    return {
        "profile": "M" + "L".join(points) if points else "",
        "points": "".join(f"M{point}h0" for point in points),
        "intervals": "".join(f"M{a:.1f} {y:.2f}H{b:.1f}" for a, b, y in intervals if a <= b),
    }
