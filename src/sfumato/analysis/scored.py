"""A table together with a model's memberships for its rows: the input of every analysis."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.columns.documents import count_of
from sfumato.columns.encoding.encoder import collect, count_gaps
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import learn_table
from sfumato.engines.data import draw_rows
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.distances import takes_distances
from sfumato.estimators.inputs import encode_new_table, is_precomputed, resolve_sample_weight


@dataclass(frozen=True)
class ScoredTable:
    """Encoded rows, with their memberships and labels under `estimator`."""

    estimator: Any
    table: EncodedTable
    rows: Matrix  # all of the table, or a sample if it is too large for memory
    positions: Array  # (rows,) the position of each row in the table
    membership: Array  # (rows, clusters)
    labels: Array  # (rows,)
    n_rows: int  # of the whole input, of which `rows` may be a sample
    # Whether the model can score `rows`. With a precomputed kernel it cannot: the table is only
    # what the kernel was computed from, and its columns were learned here.
    fitted_on_table: bool

    @property
    def columns(self) -> Columns:
        return self.table.columns

    @property
    def n_clusters(self) -> int:
        return self.membership.shape[1]

    @cached_property
    def typicality(self) -> Array:
        return collect(self.rows, self.estimator.model_.typicality)[0]

    @cached_property
    def blank_share(self) -> Array:
        """The share of each row's cells that are missing."""
        if not self.rows.has_missing:
            return np.zeros(self.rows.n_rows)
        n_columns = self.columns.features.n_columns
        return count_gaps(self.rows, n_columns).astype(np.float64) / n_columns

    @cached_property
    def answered_weights(self) -> Array:
        """The row weights, with 0 for a row whose answers are all missing."""
        return self.rows.row_weights * (self.blank_share < 1)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Sample the positions of at most `size` rows that have weight and are not all missing."""
        return draw_rows(self.rows.n_rows, self.answered_weights, size, rng)

    def require_answers(self) -> None:
        if not self.answered_weights.any():
            raise ValueError("No row has an answer in the columns that the model uses.")

    def original_rows(self, rows: Array) -> Any:
        """The rows at the sorted positions `rows`, as the user gave them."""
        return self.table.original_rows(self.positions[rows])

    def cell(self, originals: Any, row: int, used_column: int) -> Any:
        """One cell of a result of `original_rows`. `used_column` indexes the columns in use."""
        if self.columns.documents:
            column = self.columns.used[used_column]
            return count_of(self.columns, self.table.original, originals.iloc[[row]], column)
        index = row, int(self.table.sources[used_column])
        value = originals.iat[index] if isinstance(originals, pd.DataFrame) else originals[index]
        return value.item() if isinstance(value, np.generic) else value


def score_table(
    model: Any,
    X: Any,
    sample_weight: Any = None,
    membership: Array | None = None,
    n_rows: int | None = None,
) -> ScoredTable:
    """Encode `X` and compute its memberships, unless given. Call it in `with running(...)`.

    A table that does not fit in memory is sampled.
    """
    if is_model_input := can_score(model, X):
        sample_weight = resolve_sample_weight(model.columns_, X, sample_weight)
        table = encode_new_table(model.columns_, X, sample_weight, type(model).__name__)
    else:
        options = ColumnOptions(screen=True, scale_numbers=True)
        table = learn_table(open_table(X, sample_weight, whole=True), options)
        membership = _training_membership(model, table.rows.n_rows)
    rows, positions = table.sample()
    if membership is None or rows.n_rows < table.rows.n_rows:
        membership, labels = collect(rows, model.model_.memberships)
    elif membership.shape == (rows.n_rows, model.n_clusters_):
        membership = np.asarray(membership)
        labels = membership.argmax(axis=1)
    else:
        expected = rows.n_rows, model.n_clusters_
        raise ValueError(f"membership has shape {membership.shape}; expected {expected}.")
    n_rows = n_rows or table.rows.n_rows
    return ScoredTable(model, table, rows, positions, membership, labels, n_rows, is_model_input)


def can_score(model: Any, X: Any) -> bool:
    """False if `X` is only the table that the model's kernel or distances were computed from."""
    shape: Sequence[int] = getattr(X, "shape", ())
    if takes_distances(model) and len(shape) == 2:
        return shape[1] >= len(model.columns_.used)
    return not is_precomputed(model)


def check_clusterer(model: Any) -> None:
    if not isinstance(model, SoftClusterer):
        raise ValueError(
            f"model is a {type(model).__name__}, but must be one of sfumato's clusterers. "
            "From a pipeline, pass its last step and the table that this step receives."
        )
    check_is_fitted(model)


def check_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name}={value!r} is not valid. Use a whole number of 1 or more.")


def column_names(columns: Columns, terms: Sequence[Hashable] | None) -> pd.Index:
    """A name for each column: the given `terms`, or else its label, name or position."""
    if terms is None and columns.labels:
        return pd.Index(list(map(columns.shown_name, range(columns.n_columns))), dtype=object)
    if terms is None:
        names = columns.names
        return pd.RangeIndex(columns.n_columns) if names is None else pd.Index(names, dtype=object)
    if len(terms) != columns.n_columns:
        raise ValueError(
            f"terms has {len(terms):,} names, but the table has {columns.n_columns:,} columns. "
            "Give one name for each column, in order."
        )
    return pd.Index(np.asarray(terms).tolist(), dtype=object)


def _training_membership(model: Any, n_rows: int) -> Array:
    """The stored memberships, since a model of a precomputed kernel cannot score a table."""
    if len(getattr(model, "membership_", ())) != n_rows:
        n_fitted = len(model.columns_.used) if takes_distances(model) else model.n_features_in_
        raise ValueError(
            "A model of distances or a precomputed kernel can describe only its training rows. "
            f"Pass the {n_fitted:,} rows that the matrix was computed from, in their order, and "
            f"the model as fitted; this table has {n_rows:,}."
        )
    return model.membership_


def check_table_model(model: Any, caller: str) -> None:
    """Raise unless `model` is a clusterer fitted to a table, not to a precomputed kernel."""
    check_clusterer(model)
    if is_precomputed(model):
        raise ValueError(
            f"{caller} needs a model of a table's columns, not of a precomputed kernel."
        )
