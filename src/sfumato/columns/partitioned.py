"""`intake` for a table in partitions: the schema comes from all of them, and rows stay put."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns import counts, intake
from sfumato.columns.description import Columns, build_schema
from sfumato.columns.encoding import Unseen, encode_cells
from sfumato.columns.inputs import as_table, check_weights, describe_column, names_of, preview
from sfumato.columns.joining import SparseJoiner, TableJoiner
from sfumato.columns.merging import Survey, merge_surveys, merge_tallies, tally_cells
from sfumato.columns.options import Declared, Options
from sfumato.columns.parsing import MAX_LEVELS, MAX_NUMBER_SLOTS, Cells, Kind, parse
from sfumato.columns.profile import Profile, profile_cells, profile_sparse
from sfumato.columns.screening import Reason, screen
from sfumato.engines.partitions import Joiner, PartitionedData, Parts

MAX_UNSEEN = 1000  # levels reported for one column


@dataclass(frozen=True)
class PartitionedTable:
    parts: Parts  # of frames, arrays or sparse matrices
    names: list[Hashable] | None
    n_columns: int
    weights: Parts | list[Array] | None = None  # of (rows,) arrays
    n_rows: int | None = None  # known if there are weights
    sparse: bool = False
    # Whether parsed cells are worth storing. Parsing leaves an array of floats as large as it was.
    parses_small: bool = True

    def batches(self) -> Parts:
        """A `_Batch` for each partition, or None for one with no rows."""
        weights = () if self.weights is None else (self.weights,)
        return self.parts.apply(partial(_batch, self.names), *weights)


class _Batch(NamedTuple):
    table: Any
    weights: Array | None

    def counted(self) -> "_Batch | None":
        """Rows of weight 0 are labelled, but leave no trace in the levels and scales."""
        if self.weights is None or self.weights.all():
            return self
        rows, table = np.flatnonzero(self.weights), self.table
        table = table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
        return _Batch(table, self.weights[rows]) if len(rows) else None


def _batch(names: list[Hashable] | None, table: Any, weights: Any = None) -> _Batch | None:
    if not table.shape[0]:
        return None
    table = as_table(table)
    if names is not None and (own := names_of(table, table)) != names:
        places = {name: place for place, name in enumerate(own or ())}
        if absent := [name for name in names if name not in places]:
            raise ValueError(f"A partition lacks the columns {preview(absent)}. Give all the same.")
        table = table.take([places[name] for name in names], axis=1)
    if weights is not None:
        weights = (
            check_weights(weights, len(weights)) if np.any(weights) else np.zeros(len(weights))
        )
    return _Batch(table, weights)


def learn(table: PartitionedTable, options: Options) -> tuple[Columns, PartitionedData]:
    """Decide how each column is read, and encode the rows where they are."""
    declared = options.resolve(table.names, table.n_columns)
    if table.sparse:
        return _learn_sparse(table, declared, options)
    schema, survey, cells = _surveyed(table, declared, options)
    profile = survey.profile
    tallies = table.batches().apply(partial(_tally_cells, schema.used))
    if counts.are_counts(schema, profile, options, lambda: tallies.reduce(sum)):
        parts = table.batches().apply(partial(_as_counts, schema))
        as_sparse = replace(table, parts=parts, names=None, sparse=True)
        terms, data = _learn_sparse(as_sparse, counts.as_numbers(declared), options)
        return counts.with_dense_columns(terms, schema), data
    n_numbers = _few_whole_numbers(survey) * (profile.high - profile.low + 1)
    joiner = TableJoiner.of(schema, schema.missing_share > 0, profile.low, n_numbers)
    if table.weights is None or profile.n_rows == table.n_rows:  # no row was set aside
        encoded = cells.apply(partial(_encode_cells, schema)).keep()
    else:
        encoded = table.batches().apply(partial(_encode, schema, table.names, "")).keep()
    del cells  # lets a worker drop a partition's cells as soon as they are encoded
    return schema, _as_data(schema, encoded, joiner)[0]


def learn_schema(table: PartitionedTable, options: Options) -> Columns:
    """How `learn` would read each column of a table that is not sparse."""
    return _surveyed(table, options.resolve(table.names, table.n_columns), options)[0]


def encode(schema: Columns, table: PartitionedTable, owner: str) -> tuple[PartitionedData, Unseen]:
    """Encode new rows where they are. Also returns the levels that training did not see."""
    intake.find_columns(schema, schema.used, table.names, table.n_columns, owner)
    encoded = table.batches().apply(partial(_encode, schema, table.names, owner)).keep()
    return _as_data(schema, encoded, None)


# Surveying the columns.


def _surveyed(
    table: PartitionedTable, declared: Declared, options: Options
) -> tuple[Columns, Survey, Parts]:
    cells, survey, declared = _agreed_survey(table, declared, options)
    if options.screen or survey.crowded.any():
        survey = _with_distinct_counts(table, cells, survey, declared, options)
    return (
        build_schema(survey.profile, declared, counts.before_counting(options), table.names),
        survey,
        cells,
    )


def _parse(declared: Declared, names: Any, batch: _Batch | None) -> _Batch | None:
    if (batch := batch and batch.counted()) is None:
        return None
    columns = np.flatnonzero(~declared.ignored)
    return batch._replace(table=parse(batch.table, columns, columns, declared.discrete, names))


def _survey_one(declared: Declared, names: Any, exempt: Any, batch: _Batch | None) -> Survey | None:
    if batch is None:
        return None
    cells, weights = batch
    return Survey.of(profile_cells(cells, declared, weights, names, False), cells, exempt)


def _survey(
    table: PartitionedTable, cells: Parts, declared: Declared, exempt: Any = False
) -> Survey:
    each = cells.apply(partial(_survey_one, declared, table.names, exempt))
    return _merged(table, each)


def _merged(table: PartitionedTable, surveys: Parts) -> Survey:
    if (survey := surveys.reduce(merge_surveys)) is None:
        raise _no_rows(table.weights is not None)
    return survey


def _no_rows(weighted: bool) -> ValueError:
    if weighted:
        return ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return ValueError("The table has 0 rows in all its partitions; at least 1 is needed.")


def _agreed_survey(
    table: PartitionedTable, declared: Declared, options: Options
) -> tuple[Parts, Survey, Declared]:
    """The parsed cells and their survey, once all partitions read each column as one kind."""
    cells = table.batches().apply(partial(_parse, declared, table.names))
    cells = cells.keep() if table.parses_small else cells
    survey = _survey(table, cells, declared)
    if (settled := survey.settled(declared)) is not None:
        del cells
        return _agreed_survey(table, settled, options)
    coded = _few_whole_numbers(survey) | (survey.profile.kinds == Kind.ORDINAL)
    if options.small_integers_are_levels and coded.any():
        declared = replace(declared, nominal=declared.nominal | coded)
        survey = _survey(table, cells, declared)
    return cells, survey, declared


def _few_whole_numbers(survey: Survey) -> Array:
    """The number columns that would be held as codes if the table were in one piece."""
    profile = survey.profile
    gappy = profile.observed < profile.total_weight * (1 - 1e-12)
    narrow = profile.high / 2 - profile.low / 2 <= (MAX_NUMBER_SLOTS - 1 - gappy) / 2
    return survey.coded & narrow & (profile.kinds == Kind.NUMBER) & (profile.observed > 0)


def _tally(numbers: Array, labels: Array, batch: _Batch | None) -> dict[int, Any]:
    return {} if batch is None else tally_cells(batch.table, numbers, labels)


def _with_distinct_counts(
    table: PartitionedTable, cells: Parts, survey: Survey, declared: Declared, options: Options
) -> Survey:
    """Find the identifiers and free text, and only then fetch the levels of crowded columns."""
    profile = survey.profile
    n_observed = profile.n_rows * profile.observed / profile.total_weight
    roomy = profile.high / 2 - profile.low / 2 > n_observed / 8
    numbers = roomy & (profile.n_distinct >= n_observed / 4) & (profile.kinds == Kind.NUMBER)
    numbers &= options.screen
    n_distinct, monotone = np.zeros_like(profile.n_distinct), np.zeros(len(numbers), bool)
    if numbers.any() or survey.crowded.any():
        tallies = cells.apply(partial(_tally, numbers, survey.crowded)).reduce(merge_tallies)
        for column, tally in tallies.items():
            if tally.whole or survey.crowded[column]:
                n_distinct[column] = min(tally.n_distinct, round(n_observed[column]))
                monotone[column] = tally.rising or tally.falling
    counted = replace(profile, n_distinct=n_distinct, monotone=monotone)
    n_levels = np.bincount(profile.level_columns, minlength=len(numbers))
    reasons = screen(counted, n_levels, declared, table.names, options.screen)
    if (wanted := survey.crowded & (reasons == Reason.USED)).any():
        if n_distinct[column := int(np.argmax(n_distinct * wanted))] > MAX_LEVELS:
            raise ValueError(
                f"Found about {n_distinct[column]:,} levels in "
                f"{describe_column(table.names, column)}; the limit is {MAX_LEVELS:,}. "
                "Leave it out with ignore."
            )
        survey = _survey(table, cells, declared, exempt=wanted)
        n_distinct[wanted] = 0
    return replace(
        survey, profile=replace(survey.profile, n_distinct=n_distinct, monotone=monotone)
    )


# Sparse partitions.


def _survey_sparse(profile_of: Any, batch: _Batch | None) -> Survey | None:
    if (batch := batch and batch.counted()) is None:
        return None
    return Survey.of(profile_of(intake.finite_entries(batch.table), batch.weights))


def _survey_encoded(encoded: "_Encoded | None") -> Survey | None:
    if encoded is None:
        return None
    matrix = encoded.matrix
    entries = matrix.blocks[0].to_csr(matrix.width)  # type: ignore[union-attr]
    return _survey_sparse(profile_sparse, _Batch(entries, matrix.weights))


def _tally_cells(used: Array, batch: _Batch | None) -> Array:
    return np.zeros(3, np.int64) if batch is None else counts.tally_cells(batch.table, used)


def _as_counts(schema: Columns, batch: _Batch | None) -> Any:
    return np.empty((0, 0)) if batch is None else counts.as_counts(batch.table, schema)


def _learn_sparse(
    table: PartitionedTable, declared: Declared, options: Options
) -> tuple[Columns, PartitionedData]:
    batches = table.batches()

    @cache
    def profile_at(scale: str | None) -> Profile:
        survey = partial(_survey_sparse, partial(intake.profile_entries, scale))
        return _merged(table, batches.apply(survey)).profile

    scale = intake.sparse_scale(declared, options, profile_at(None).low.min())
    schema = build_schema(profile_at(scale), declared, replace(options, scale=scale), None, True)
    encoded = batches.apply(partial(_encode, schema, None, "")).keep()
    if scale == "tfidf":
        profile = _merged(table, encoded.apply(_survey_encoded)).profile
        schema = intake.with_moments(schema, profile)
    return schema, _as_data(schema, encoded, None)[0]


# Encoding.


class _Encoded(NamedTuple):
    matrix: Matrix
    unseen: Unseen


class _Facts(NamedTuple):
    sizes: list[tuple[int, int]]  # of each partition: its rows, and those of positive weight
    has_gaps: bool
    unseen: Unseen
    example: Matrix | None


def _encode_cells(schema: Columns, batch: _Batch | None) -> _Encoded | None:
    if batch is None:
        return None
    cells: Cells = batch.table
    in_use = [part for part in cells.coded if (schema.reasons[part.columns] == Reason.USED).any()]
    return _Encoded(encode_cells(schema, replace(cells, coded=in_use), batch.weights)[0], {})


def _encode(schema: Columns, names: Any, owner: str, batch: _Batch | None) -> _Encoded | None:
    if batch is None:
        return None
    table = batch.table
    if names is None and isinstance(table, pd.DataFrame):
        table = table.to_numpy()  # a chunk of objects has positions, not names
    matrix, unseen = intake.encode(schema, table, owner=owner)
    unseen = {column: levels[:MAX_UNSEEN] for column, levels in unseen.items()}
    return _Encoded(replace(matrix, weights=batch.weights), unseen)


def _facts(encoded: _Encoded | None) -> _Facts:
    if encoded is None:
        return _Facts([(0, 0)], False, {}, None)
    matrix = encoded.matrix
    sizes = matrix.n_rows, int(np.count_nonzero(matrix.row_weights))
    return _Facts([sizes], matrix.has_gaps, encoded.unseen, matrix.take(np.zeros(1, np.int64)))


def _merge_facts(parts: list[_Facts]) -> _Facts:
    sizes, gaps, unseen, examples = zip(*parts, strict=True)
    example = next(filter(None, examples), None)
    return _Facts(list(chain(*sizes)), any(gaps), merge_unseen(unseen), example)


def _matrix(n_gap_features: int, encoded: _Encoded) -> Matrix:
    """If any partition has gap features, all must."""
    matrix = encoded.matrix
    if matrix.has_gaps or not n_gap_features:
        return matrix
    return replace(matrix, width=matrix.width + n_gap_features, has_gaps=True)


def merge_unseen(parts: Any) -> Unseen:
    """Each column's unseen levels from all partitions, once each."""
    merged: dict[Hashable, dict[Any, None]] = {}
    for unseen in parts:
        for column, levels in unseen.items():
            if len(known := merged.setdefault(column, {})) < MAX_UNSEEN:
                known.update(dict.fromkeys(levels))
    return {column: list(levels)[:MAX_UNSEEN] for column, levels in merged.items()}


def _as_data(
    schema: Columns, encoded: Parts, joiner: Joiner | None
) -> tuple[PartitionedData, Unseen]:
    both_sizes, has_gaps, unseen, example = encoded.apply(_facts).reduce(_merge_facts)
    sizes, counted = np.array(both_sizes).T
    if not counted.any():
        raise _no_rows(sizes.any())
    if schema.sparse:
        joiner = SparseJoiner()
    elif joiner is None or has_gaps != schema.has_gaps:
        joiner = TableJoiner.of(schema, np.full(schema.n_columns, has_gaps))
    as_matrix = partial(_matrix, has_gaps * schema.features.n_columns)
    matrices = encoded.select(np.flatnonzero(sizes).tolist()).apply(as_matrix)
    example = as_matrix(_Encoded(example, {}))
    return PartitionedData(matrices, sizes, counted[sizes > 0], example, joiner), unseen
