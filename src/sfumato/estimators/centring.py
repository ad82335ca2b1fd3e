"""The clusters of centred rows, told in the answers that were given."""

from functools import partial

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoded import EncodedTable
from sfumato.columns.encoding import EncodedRows, collect
from sfumato.columns.intake import encode_table
from sfumato.columns.partitions import merged
from sfumato.engines.data import Statistics, add_statistics
from sfumato.model import Model


def answer_centres(model: Model, table: EncodedTable) -> Array:
    """(clusters, features of the uncentred columns). Rows count as they do in a prototype."""
    features = table.columns.uncentred.features
    answers = encode_table(table.columns.uncentred, table.original, "the model", keep=False)
    width = features.width + features.n_columns
    sums, mass = merged(
        table.parts.apply(partial(_sums, model, width), answers.parts), add_statistics
    )
    return Euclidean.of(features).means(sums, mass, np.tile(features.mean, (len(mass), 1)))


def _sums(
    model: Model, width: int, rows: EncodedRows | None, answers: EncodedRows
) -> Statistics | None:
    if rows is None:
        return None
    pulls = collect(rows.matrix, partial(_pulls, model))[0].T * rows.matrix.row_weights
    sums = answers.matrix.sums(np.ascontiguousarray(pulls, answers.matrix.dtype)).astype(float)
    return np.pad(sums, [(0, 0), (0, width - sums.shape[1])]), pulls.sum(axis=1)


def _pulls(model: Model, rows: Matrix) -> Statistics:
    return (model.family.weigh(model.distances(rows))[0][0].T,)
