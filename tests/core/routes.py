"""Small tables with gaps, each of which ends in another kind of probability model."""

import numpy as np
import pandas as pd

from sfumato import LatentClass, WeightedKernelFCM

ROUTES = ["shaped normal", "discriminants", "levels", "alleles", "counts"]


def fitted_through(kind):
    rng = np.random.default_rng(0)
    second = rng.integers(2, size=(240, 1))
    noise = rng.normal(size=(240, 6))
    alleles = 180 + 2 * rng.binomial(2, 0.3 + 0.3 * second, (2, 240, 6))
    cells = {
        "shaped normal": noise * np.where(second, [1, 1, 1, 1, 0.1, 0.1], [0.1, 0.1, 1, 1, 1, 1]),
        "discriminants": noise
        + 5 * rng.normal(size=(240, 1))
        + 1.2 * second * [1, -1, 1, -1, 1, -1],
        "levels": rng.binomial(2, 0.25 + 0.4 * second, (240, 6)),
        "alleles": np.char.add(np.char.add(alleles[0].astype(str), "/"), alleles[1].astype(str)),
        "counts": rng.poisson(10 + 4 * second, (240, 6)),
    }[kind]
    table = pd.DataFrame(cells).add_prefix("x").mask(rng.random((240, 6)) < 0.03)
    method = LatentClass if kind == "counts" else WeightedKernelFCM
    model = method(2, n_init=2, random_state=0).fit(table)
    family = model.model_.family
    parts = [part.kind for part in (*model.model_.transforms, family)]
    assert family.is_count.all() if kind == "counts" else kind in parts, parts
    return table, model
