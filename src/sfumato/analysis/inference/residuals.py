"""Bivariate residuals: how much more two columns go together than the classes explain."""

import numpy as np
import pandas as pd

from sfumato.analysis.inference.standard_errors import feature_variances
from sfumato.arrays import spans
from sfumato.blocks.matrix import Matrix
from sfumato.families.latent_class import LatentClasses
from sfumato.families.latent_profile import CorrelatedProfiles

RESIDUAL_FIELDS = ["column", "other", "chi2", "df", "bvr"]
MOST_FEATURES = 1500  # the work grows with their square for each row
_CELLS_AT_A_TIME = 2**21


def bivariate_residuals(
    family: LatentClasses, rows: Matrix, n_rows: float, names: pd.Index
) -> pd.DataFrame:
    """A line for each pair of columns, the largest first. The weights are scaled to `n_rows`.

    Within the classes, the products of two features' offsets from their means add up to 0 on
    average. For two levels that sum is the observed count less the expected one, so its square
    over the expected count is a term of Pearson's X2. Numbers have variances in its place.
    """
    features, variances = family.space.features, feature_variances(family)
    weights = rows.row_weights * (n_rows / rows.row_weights.sum(dtype=float))
    products, expected = np.zeros((2, features.width, features.width))
    for batch in spans(rows.n_rows, _CELLS_AT_A_TIME // features.width):
        cells, observed = family.dense_cells(chunk := rows.take(batch))
        answered = observed[:, features.starts[:-1]]
        for c, mass in enumerate(family.memberships(chunk) * weights[batch]):
            offsets = (cells - family.prototypes[0, c]) * observed * np.sqrt(mass)[:, None]
            products += offsets.T @ offsets
            in_both = ((answered.T * mass) @ answered)[np.ix_(features.column, features.column)]
            expected += in_both * np.outer(variances[c], variances[c])
    terms = np.divide(products**2, expected, out=np.zeros_like(products), where=expected > 0)
    first, second = np.triu_indices(features.n_columns, 1)
    chi2 = features.by_column(features.by_column(terms).T)[first, second]
    n_free = np.diff(features.starts) - features.nominal
    df = n_free[first] * n_free[second]
    is_modelled = family.is_normal[features.starts[:-1]] & isinstance(family, CorrelatedProfiles)
    fields = names[first], names[second], chi2, df, chi2 / df.clip(1)
    frame = pd.DataFrame(dict(zip(RESIDUAL_FIELDS, fields, strict=True)))
    frame = frame[~(is_modelled[first] & is_modelled[second])]
    return frame.sort_values("bvr", ascending=False, kind="stable", ignore_index=True)
