"""Synthetic counts of cells that were measured in several batches."""

from typing import Any

import numpy as np
import pandas as pd

_MEAN_LOG_RATE = -1.0  # most counts are then 0, as they are in droplet data
_LOG_DEPTH_DEVIATION = 0.3
_DEFAULT_MIXES = (0.6, 0.3, 0.1, 0.0), (0.1, 0.3, 0.4, 0.2)


def make_batches(
    n_cells: int = 600,
    n_genes: int = 400,
    *,
    mixes: Any = None,
    type_effect: float = 0.5,
    batch_effect: float = 0.8,
    random_state: Any = 0,
) -> tuple[pd.DataFrame, np.ndarray]:
    """Poisson counts of genes, in which a cell's type and its batch each scale every gene.

    Parameters
    ----------
    n_cells : int, default=600
        The cells are shared equally among the batches.
    n_genes : int, default=400
        The number of columns of counts.
    mixes : array-like of shape (n_batches, n_types), default=None
        Each batch's shares of the types. None gives two batches with unequal mixes of
        four types, of which the first batch lacks one.
    type_effect : float, default=0.5
        The standard deviation of a type's log factor on a gene's rate.
    batch_effect : float, default=0.8
        The same for a batch.
    random_state : int or generator, default=0
        The seed.

    Returns
    -------
    table : DataFrame of shape (n_cells, 1 + n_genes)
        The column "batch", and then the counts.
    types : ndarray of shape (n_cells,)
        Each cell's planted type.

    Examples
    --------
    >>> import sfumato
    >>> cells, types = sfumato.datasets.make_batches()
    >>> cells["batch"].value_counts().to_dict()
    {'run 1': 300, 'run 2': 300}
    """
    rng = np.random.default_rng(random_state)
    mixes = np.asarray(_DEFAULT_MIXES if mixes is None else mixes, float)
    n_batches, n_types = mixes.shape
    batches = np.arange(n_cells) * n_batches // n_cells
    bounds = (mixes.cumsum(axis=1) / mixes.sum(axis=1, keepdims=True))[batches, :-1]
    types = (rng.random((n_cells, 1)) >= bounds).sum(axis=1)
    rates = rng.lognormal(_MEAN_LOG_RATE, 1, n_genes)
    rates = rates * rng.lognormal(0, type_effect, (n_types, 1, n_genes))
    rates = rates * rng.lognormal(0, batch_effect, (n_batches, n_genes))
    depths = rng.lognormal(0, _LOG_DEPTH_DEVIATION, (n_cells, 1))
    counts = rng.poisson(rates[types, batches] * depths).astype(np.int32)
    table = pd.DataFrame(counts, columns=[f"gene {gene + 1}" for gene in range(n_genes)])
    table.insert(0, "batch", [f"run {batch + 1}" for batch in batches])
    return table, types
