"""Whether a kernel lets fuzzy c-means find clusters that are not round."""

from itertools import product

import numpy as np
import pandas as pd
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from benchmarks.paper.findings import Finding, panels, verdict
from benchmarks.paper.iris import gamma_at
from sfumato import FCM, IKFCM, KernelFCM, NJWSpectral

_SEEDS = range(3)
_FOUND = 0.9  # the adjusted Rand index at which a shape counts as found
_SHAPES = {
    "rings": lambda seed: make_circles(400, factor=0.4, noise=0.05, random_state=seed),
    "moons": lambda seed: make_moons(400, noise=0.05, random_state=seed),
}


def _labellings(points: np.ndarray, classes: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    def labels(method, **settings) -> np.ndarray:
        return method(2, random_state=seed, **settings).fit_predict(points)

    def tuned(method) -> np.ndarray:
        grid = product(2.0 ** np.arange(0, 8), ("auto", 1.05, 2), ("auto", "random"))
        tried = [labels(method, gamma=gamma_at(by, points), m=m, init=init) for by, m, init in grid]
        return max(tried, key=lambda found: adjusted_rand_score(classes, found))

    return {
        "FCM": labels(FCM),
        "KernelFCM": labels(KernelFCM),
        "KernelFCM, tuned": tuned(KernelFCM),
        "IKFCM": labels(IKFCM),
        "IKFCM, tuned": tuned(IKFCM),
        "NJWSpectral": labels(NJWSpectral),
    }


def rings_and_moons() -> Finding:
    figure, axes = panels(6, 2, height=3.2)
    scores = []
    for (shape, make), row in zip(_SHAPES.items(), axes.reshape(2, -1), strict=True):
        for seed in _SEEDS:
            points, classes = make(seed)
            for ax, (name, labels) in zip(
                row, _labellings(points, classes, seed).items(), strict=True
            ):
                scores.append((name, shape, adjusted_rand_score(classes, labels)))
                if seed == _SEEDS[0]:
                    ax.scatter(*points.T, s=4, c=np.where(labels, "C1", "C0"), linewidths=0)
                    ax.set_title(name, fontsize="medium")
                    ax.set_axis_off()
    frame = pd.DataFrame(scores, columns=["method", "shape", "ari"])
    table = frame.pivot_table("ari", "method", "shape", sort=False)
    return Finding(
        f"Adjusted Rand index on 400 points, mean of {len(_SEEDS)} seeds; a shape is found at "
        f"{_FOUND}. 'Tuned' is the best of 8 widths, 3 fuzzifiers and 2 starts, picked "
        "with the labels.",
        table.round(2),
        {f"{name} finds the shapes": verdict(row >= _FOUND) for name, row in table[1:].iterrows()},
        figure,
    )
