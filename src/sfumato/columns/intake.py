"""The two ways in: learn a schema from training rows, or apply one to new rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns import counts
from sfumato.columns.description import SPARSE_SCALES, Columns, build_schema
from sfumato.columns.encoding import Unseen, encode_cells, encode_sparse
from sfumato.columns.inputs import (
    Names,
    Table,
    as_table,
    check_weights,
    names_of,
    preview,
)
from sfumato.columns.options import Declared, Options
from sfumato.columns.parsing import Cells, infinity_error, parse
from sfumato.columns.profile import Profile, profile_cells, profile_sparse


def learn(X: Any, options: Options, sample_weight: Any = None) -> tuple[Columns, Matrix]:
    """Decide how each column of `X` is read, and encode it."""
    table = as_table(X)
    names = names_of(X, table)
    _refuse_empty(table)
    weights = check_weights(sample_weight, table.shape[0])
    declared = options.resolve(names, table.shape[1])
    if weights is not None and not weights.all():
        # Rows of weight 0 are labelled, but leave no trace in the levels and scales.
        counted = np.flatnonzero(weights)
        rows = table.iloc[counted] if isinstance(table, pd.DataFrame) else table[counted]
        schema = replace(learn(rows, options, weights[counted])[0], names=names)
        return schema, encode(schema, X, weights)[0]
    if isinstance(table, csr_array):
        return _learn_sparse(table, declared, options, weights)
    cells, profile = survey(table, names, declared, options, weights)
    schema = build_schema(profile, declared, counts.before_counting(options), names)
    if not counts.are_counts(
        schema, profile, options, lambda: counts.tally_cells(table, schema.used)
    ):
        return schema, encode_cells(schema, cells, weights)[0]
    terms, matrix = _learn_sparse(
        counts.as_counts(table, schema), counts.as_numbers(declared), options, weights
    )
    return counts.with_dense_columns(terms, schema), matrix


def survey(
    table: pd.DataFrame | Array,
    names: Names,
    declared: Declared,
    options: Options,
    weights: Array | None,
) -> tuple[Cells, Profile]:
    """Parse one batch of training rows, and summarise its columns."""
    columns = np.flatnonzero(~declared.ignored)
    cells = parse(table, columns, columns, declared.discrete, names)
    return cells, profile_cells(cells, declared, weights, names, options.small_integers_are_levels)


def encode(
    schema: Columns, X: Any, sample_weight: Any = None, owner: str = "the model"
) -> tuple[Matrix, Unseen]:
    """Encode new rows. Also returns, by column, the levels that were never seen in training."""
    table = as_table(X)
    _refuse_empty(table)
    weights = check_weights(sample_weight, table.shape[0])
    sources = find_columns(schema, schema.used, names_of(X, table), table.shape[1], owner)
    if schema.sparse:
        if not isinstance(table, csr_array):
            table = counts.as_counts(table, schema, sources)
        return encode_sparse(schema, finite_entries(table, schema.names), weights), {}
    dense = table.toarray() if issparse(table) else table  # type: ignore[union-attr]
    cells = parse(dense, schema.used, sources, schema.discrete, schema.names)
    return encode_cells(schema, cells, weights)


def _refuse_empty(table: Table) -> None:
    if table.shape[0] == 0:
        raise ValueError(f"The table has 0 rows (shape={table.shape}); at least 1 is needed.")


def find_columns(schema: Columns, wanted: Array, names: Names, n_columns: int, owner: str) -> Array:
    """Where each `wanted` column stands in the new table: by name if both have names."""
    if names is None or schema.names is None:
        if n_columns != schema.n_columns:
            raise ValueError(
                f"X has {n_columns} features, but {owner} is expecting {schema.n_columns} "
                "features as input. Columns without names are matched by position."
            )
        return wanted
    if names == schema.names:
        return wanted
    positions = {name: position for position, name in enumerate(names)}
    needed = [schema.names[column] for column in wanted]
    if absent := [name for name in needed if name not in positions]:
        raise ValueError(
            f"The table lacks {len(absent)} of the columns that {owner} was fitted on: "
            f"{preview(absent)}. Add them; leave their cells empty if the values are unknown."
        )
    return np.array([positions[name] for name in needed])


def finite_entries(table: csr_array, names: Names = None) -> csr_array:
    """The table with NaN entries as 0, which is what a sparse cell is when nothing is known."""
    if table.dtype.kind != "f" or np.isfinite(table.data).all():
        return table
    if (infinite := np.isinf(table.data)).any():
        raise infinity_error(names, int(table.indices[infinite][0]))
    return _with_entries(table, np.nan_to_num(table.data))


def _with_entries(table: csr_array, entries: Array) -> csr_array:
    return csr_array((entries, table.indices, table.indptr), table.shape)


def sparse_scale(declared: Declared, options: Options, least_entry: float) -> str | None:
    """How sparse rows are scaled. Options that do not apply to them are refused."""
    if declared.discrete.any():
        raise ValueError(
            "categorical and ordinal do not apply to sparse input, whose cells are numbers. "
            "Pass a data frame or a dense array, or leave them unset."
        )
    scale = options.sparse_scale if options.scale == "auto" else options.scale
    if scale != "tfidf" or least_entry >= 0:
        return scale
    if options.scale == "tfidf":
        raise ValueError('scale="tfidf" needs counts, but the matrix has negative entries.')
    return None


def profile_entries(scale: str | None, table: csr_array, weights: Array | None) -> Profile:
    """The profile of a sparse table that `build_schema` needs for `scale`."""
    counted = _with_entries(table, table.data != 0) if scale in SPARSE_SCALES else table
    profile = profile_sparse(counted, weights)
    profile.float32_input = table.dtype == np.float32
    return profile


def _learn_sparse(
    table: csr_array, declared: Declared, options: Options, weights: Array | None
) -> tuple[Columns, Matrix]:
    table = finite_entries(table)
    scale = sparse_scale(declared, options, table.data.min(initial=0))
    profile = profile_entries(scale, table, weights)
    schema = build_schema(profile, declared, replace(options, scale=scale), None, sparse=True)
    matrix = encode_sparse(schema, table, weights)
    return (_with_row_moments(schema, matrix) if scale == "tfidf" else schema), matrix


def _with_row_moments(schema: Columns, matrix: Matrix) -> Columns:
    """Unit length ties a row's cells together, so their moments are known only afterwards."""
    encoded = matrix.blocks[0].to_csr(matrix.width)  # type: ignore[union-attr]
    return with_moments(schema, profile_sparse(encoded, matrix.weights))


def with_moments(schema: Columns, profile: Profile) -> Columns:
    """The schema with the moments of sparse rows that are already encoded."""
    moments = {"mean": profile.mean, "variance": profile.deviation**2, "extent": profile.high}
    return replace(schema, features=replace(schema.features, **moments))
