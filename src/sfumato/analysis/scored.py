"""A table with what a model says of each row: where every analysis starts."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.columns.encoding import gap_counter
from sfumato.columns.inputs import Table, as_table, check_weights, names_of, on_host
from sfumato.columns.intake import encode, find_columns, learn
from sfumato.columns.options import Options
from sfumato.engines.data import LocalData, draw_rows
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.sources import is_partitioned
from sfumato.estimators.warnings import UnseenLevelsWarning, warn

_SAMPLE_ROWS, _SAMPLE_CELLS = (1_000, 50_000), 2**26


@dataclass(frozen=True)
class Scored:
    estimator: Any
    schema: Columns
    table: Table
    sources: Array  # (columns in use,) where each stands in `table`
    rows: Matrix
    membership: Array  # (rows, clusters)
    labels: Array  # (rows,)
    n_rows: int  # of the whole input, of which `table` may be a sample

    @property
    def n_clusters(self) -> int:
        return self.membership.shape[1]

    @property
    def has_table_model(self) -> bool:
        """False for a precomputed kernel, whose model knows nothing of the table's columns."""
        return hasattr(self.estimator, "columns_")

    @cached_property
    def typicality(self) -> Array:
        return LocalData.of(self.rows).collect(self.estimator.model_.typicality)[0]

    @cached_property
    def blank_share(self) -> Array:
        """The share of each row's cells that are missing."""
        if not self.rows.has_gaps:
            return np.zeros(self.rows.n_rows)
        features = self.schema.features
        counter = gap_counter(self.rows, features.n_columns)
        (gaps,) = LocalData.of(self.rows).collect(lambda chunk: (chunk.dot(counter)[0],))
        return gaps.astype(np.float64) / features.n_columns

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Positions of at most `size` rows that have some weight and some answer."""
        return draw_rows(
            self.rows.n_rows, self.rows.row_weights * (self.blank_share < 1), size, rng
        )

    def cell(self, row: int, used_column: int) -> Any:
        position = row, int(self.sources[used_column])
        table = self.table
        value = table.iat[position] if isinstance(table, pd.DataFrame) else table[position]
        return value.item() if isinstance(value, np.generic) else value


def check_clusterer(model: Any) -> None:
    if not isinstance(model, SoftClusterer):
        raise ValueError(
            f"model is a {type(model).__name__}, but must be one of sfumato's clusterers. "
            "From a pipeline, pass its last step and the table that this step receives."
        )
    check_is_fitted(model)


def score_table(
    model: Any,
    X: Any,
    sample_weight: Any = None,
    membership: Array | None = None,
    n_rows: int | None = None,
) -> Scored:
    """Encode `X` and score it, unless its `membership` is at hand. Call it inside `running`.

    Input that is read a piece at a time is sampled.
    """
    if is_partitioned(X):
        X, sample_weight, n_rows = _sampled(X, sample_weight)
        membership = None
    X, owner = on_host(X), type(model).__name__
    table = as_table(X)
    if hasattr(model, "columns_"):
        schema = model.columns_
        rows, unseen = encode(schema, X, sample_weight, owner)
        if unseen:
            warn(UnseenLevelsWarning(unseen))
    else:
        membership = _training_membership(model, table.shape[0])
        schema, rows = learn(X, Options(screen=True, scale_numbers=True), sample_weight)
    if membership is None:
        membership, labels = LocalData.of(rows).collect(model.model_.memberships)
    elif membership.shape == (rows.n_rows, model.n_clusters_):
        labels = membership.argmax(axis=1)
    else:
        wanted = rows.n_rows, model.n_clusters_
        raise ValueError(f"membership has shape {membership.shape}; expected {wanted}.")
    sources = find_columns(schema, schema.used, names_of(X, table), table.shape[1], owner)
    return Scored(model, schema, table, sources, rows, membership, labels, n_rows or rows.n_rows)


def _sampled(X: Any, sample_weight: Any) -> tuple[Any, Array | None, int]:
    """Rows from all partitions, their weights, and the number of rows in all."""
    from sfumato.estimators.partitioned import sample_table

    size = int(np.clip(_SAMPLE_CELLS // X.shape[1], *_SAMPLE_ROWS))
    table, n_rows = sample_table(X, size, seed=0)
    weights = check_weights(sample_weight, n_rows)
    if weights is not None:  # the same draw as that of the rows
        weights = weights[draw_rows(n_rows, None, size, np.random.default_rng(0))]
    return table, weights, n_rows


def _training_membership(model: Any, n_rows: int) -> Array:
    if len(getattr(model, "membership_", ())) != n_rows:
        raise ValueError(
            "A model of a precomputed kernel can describe only its training rows. Pass the "
            f"{model.n_features_in_:,} rows that the kernel was computed from, in their order, and "
            f"the model as fitted; this table has {n_rows:,}."
        )
    return model.membership_


def column_names(schema: Columns, terms: Sequence[Hashable] | None) -> pd.Index:
    """A name for each column of the table: the given `terms`, its own, or its position."""
    if terms is None:
        names = schema.names
        return pd.RangeIndex(schema.n_columns) if names is None else pd.Index(names, dtype=object)
    if len(terms) != schema.n_columns:
        raise ValueError(
            f"terms has {len(terms):,} names, but the table has {schema.n_columns:,} columns. "
            "Give one name for each column, in order."
        )
    return pd.Index(np.asarray(terms).tolist(), dtype=object)
