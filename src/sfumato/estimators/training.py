"""The encoded training set, which a clusterer passes from one step of `fit` to the next."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.columns.encoding.encoder import EncodedRows, collect
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.partitions import merged
from sfumato.columns.pipeline import encode_table
from sfumato.engines.data import Data, Statistics, add_statistics
from sfumato.model import Model


@dataclass(frozen=True)
class TrainingSet:
    """The encoded training rows, and the fitted column encoding."""

    rows: Data
    columns: Columns | None  # None for a precomputed kernel, as in `Model`

    @staticmethod
    def from_table(table: EncodedTable, rows: Data) -> "TrainingSet":
        if len(table.columns.centred):
            return RowCentredTrainingSet(rows, table.columns, table)
        return TrainingSet(rows, table.columns)

    def fitted_attributes(self, model: Model) -> dict[str, Any]:
        """Extra fitted attributes, which are computed from the original table."""
        return {}


@dataclass(frozen=True)
class RowCentredTrainingSet(TrainingSet):
    """Rows from which `center_rows` has subtracted their means.

    The table is kept, so that the cluster centres can be reported without that centring.
    """

    table: EncodedTable

    def fitted_attributes(self, model: Model) -> dict[str, Any]:
        return {"answer_centres_": _uncentred_means(model, self.table)}


def _uncentred_means(model: Model, table: EncodedTable) -> Array:
    """Each cluster's mean of the uncentred rows, weighted by responsibility.

    The shape is (clusters, features). A cluster with no weight gets the overall mean.
    """
    features = table.columns.uncentred.features
    uncentred = encode_table(table.columns.uncentred, table.original, "the model", keep=False)
    width = features.width + features.n_columns  # a missing-value indicator for each column
    sums, mass = merged(
        table.parts.apply(partial(_weighted_sums, model, width), uncentred.parts), add_statistics
    )
    return Euclidean.of(features).means(sums, mass, np.tile(features.mean, (len(mass), 1)))


def _weighted_sums(
    model: Model, width: int, centred: EncodedRows | None, uncentred: EncodedRows
) -> Statistics | None:
    """One partition's weighted sum of uncentred rows, and its total weight, for each cluster."""
    if centred is None:
        return None
    rows, answers = centred.matrix, uncentred.matrix
    weights = collect(rows, partial(_responsibilities, model))[0].T * rows.row_weights
    sums = answers.sums(np.ascontiguousarray(weights, answers.dtype)).astype(float)
    return np.pad(sums, [(0, 0), (0, width - sums.shape[1])]), weights.sum(axis=1)


def _responsibilities(model: Model, rows: Matrix) -> Statistics:
    return (model.family.responsibilities(model.distances(rows))[0][0].T,)
