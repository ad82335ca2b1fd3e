"""The columns that `adjust_for` names: of the table, or of an AnnData's `obs`.

They are kept beside the encoded rows, in `Matrix.covariates`, with one value for each column: the
index of a category's level, or a standardised number. NaN is a blank cell or an unknown level.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import Array, Record, require
from sfumato.columns.codebook import attached_codebook
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.inputs.genotypes import column_at
from sfumato.columns.inputs.matching import matched_positions, means_all
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each, merged
from sfumato.columns.inputs.single_cell import obs_of
from sfumato.engines.partitions import OnePart, Parts
from sfumato.wording import listed, spelled

_MAX_LEVELS = 500  # each is a term of a regression on a sample of some thousand rows
_MIN_LEVEL_ROWS = 3  # a rarer label gives no estimate, and may be private
_MAX_CODES = 12  # so few whole numbers are codes, or a scale whose steps may be uneven
_ROWS_PER_CODE = 20  # more codes than that must be this common, on average


class Covariate(NamedTuple):
    """A category if it has `levels`, and otherwise a number."""

    name: Hashable  # or a position, in a table without names
    levels: list[str]
    mean: float = 0.0
    deviation: float = 1.0
    low: float = 0.0  # a new number is clipped to the training range
    high: float = 0.0

    def encode(self, cells: pd.Series) -> tuple[Array, list[str]]:
        """The values, and the cells that the model has no effect for."""
        if self.levels:
            codes, labels = _labels_of(cells)
            index = pd.Index(self.levels).get_indexer(labels)
            values = np.append(np.where(index < 0, np.nan, index), np.nan)[codes]
        else:
            values = (_numbers_of(cells).clip(self.low, self.high) - self.mean) / self.deviation
        return values, list(filter(None, _labels_of(cells[np.isnan(values)])[1]))


@dataclass(frozen=True)
class Covariates:
    """What a model adjusts for."""

    columns: Sequence[Covariate]
    in_obs: bool
    in_table: Sequence[int]  # their positions in the training table, unless they are in `obs`

    @property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    @property
    def n_levels(self) -> Array:
        """By column; 0 for a number."""
        return np.array([len(column.levels) for column in self.columns])

    def attach(self, encoded: Parts, table: PartitionedTable, owner: str) -> Parts:
        """The `encoded` partitions of `table`, with their covariates."""
        return encoded.apply(partial(_with_covariates, self.columns), self._cells(table, owner))

    def notes_on(self, unseen: Mapping[Hashable, list[Any]]) -> dict[Hashable, str]:
        """For each covariate with `unseen` levels, what became of their rows."""
        return {
            name: f"The model has no effect for {listed(unseen[name], 4)} in {name!r}, so those "
            "rows were adjusted as an average training row would be. If they have an effect of "
            "their own, fit again with them included."
            for name in self.names
            if name in unseen
        }

    def blank_in(self, encoded: Any) -> Any:
        """One encoded partition, with covariates that are all blank."""
        blank = pd.Series(np.nan, range(encoded.matrix.n_rows))
        return _with_covariates(self.columns, encoded, [blank] * len(self.columns))

    def _cells(self, table: PartitionedTable, owner: str) -> Parts:
        had_no_names = self.names == list(self.in_table)
        lacks_names = not set(self.names) <= set(table.names or ())
        if not self.in_obs and (table.names is None or (had_no_names and lacks_names)):
            return each(table.parts, _cells_at, self.in_table)
        obs = obs_of(table)
        if obs is not None and set(self.names) <= set(obs.columns):
            return OnePart([obs[name] for name in self.names])
        places = {name: place for place, name in enumerate(table.names or ())}
        if absent := [name for name in self.names if name not in places]:
            where = "in the obs of an AnnData" if self.in_obs else "to the table"
            raise ValueError(
                f"The rows lack {listed(absent)}, which {owner} adjusts for. Add it {where}; "
                "leave its cells empty if the values are unknown."
            )
        return each(table.parts, _cells_at, [places[name] for name in self.names])

    def record(self) -> Record:
        columns = [column._asdict() for column in self.columns]
        return {"columns": columns, "in_obs": self.in_obs, "in_table": list(self.in_table)}

    @classmethod
    def restore(cls, record: Record, n_columns: int) -> "Covariates":
        columns = [Covariate(**column) for column in record["columns"]]
        for _, levels, mean, deviation, low, high in columns:
            require(all(isinstance(level, str) for level in levels), "covariates")
            require(len(set(levels)) == len(levels) <= _MAX_LEVELS, "covariates")
            require(np.isfinite([mean, low, high]).all() and deviation > 0, "covariates")
        in_obs, in_table = bool(record["in_obs"]), record["in_table"]
        require(bool(columns) and len(in_table) == len(columns) * (not in_obs), "covariates")
        require(all(0 <= position < n_columns for position in in_table), "covariates")
        return cls(columns, in_obs, in_table)


def positions_in_table(adjust_for: Any, table: PartitionedTable) -> Array:
    """Where the covariates stand among the table's columns. An AnnData has them in `obs`."""
    if adjust_for is None or obs_of(table) is not None:
        return np.empty(0, np.int64)
    return _positions(adjust_for, table.names, table.n_columns, attached_codebook(table.source))


def _positions(adjust_for: Any, names: Any, n_columns: int, codebook: Any = None) -> Array:
    if means_all(adjust_for, names) or isinstance(adjust_for, pd.Series):
        raise ValueError(
            f"{spelled('adjust_for')} takes the names of some columns, such as 'batch'. Put the "
            "values in a column of the table, or of an AnnData's obs."
        )
    return matched_positions(adjust_for, names, n_columns, spelled("adjust_for"), codebook)


def learn_covariates(
    table: PartitionedTable, adjust_for: Any, categorical: Any
) -> Covariates | None:
    """Find each covariate's levels or scale. The arguments are the user's parameters."""
    if adjust_for is None:
        return None
    cells: Parts
    if (obs := obs_of(table)) is not None:
        positions, is_category = [], set()
        names = [obs.columns[at] for at in _positions(adjust_for, [*obs.columns], obs.shape[1])]
        cells = OnePart([obs[name] for name in names])
    else:
        positions = positions_in_table(adjust_for, table).tolist()
        names = [at if table.names is None else table.names[at] for at in positions]
        declared = _declared_categories(categorical, table)
        is_category = {name for name, at in zip(names, positions, strict=True) if at in declared}
        cells = each(table.parts, _cells_at, positions)
    if not names:
        return None
    tallies = merged(each(cells, _tally_columns), _merge_columns)
    columns = [
        _covariate(name, tally, name in is_category)
        for name, tally in zip(names, tallies, strict=True)
    ]
    return Covariates(columns, obs is not None, positions)


def _declared_categories(categorical: Any, table: PartitionedTable) -> Array:
    """By "all" a user means the answers, and not a covariate such as age."""
    wanted = None if means_all(categorical, table.names) else categorical
    codebook = attached_codebook(table.source)
    return matched_positions(wanted, table.names, table.n_columns, "categorical", codebook)


class _Tally(NamedTuple):
    counts: pd.Series | None  # by label; None if there are too many labels
    is_number: bool
    moments: Array  # of the numbers: their count, mean, sum of squared deviations, least, greatest


def _tally_columns(columns: list[pd.Series]) -> list[_Tally]:
    return list(map(_tally, columns))


def _tally(cells: pd.Series) -> _Tally:
    cells = cells.infer_objects()
    is_number = cells.dtype.kind in "iufM" or bool(cells.isna().all())
    counts, moments = None, np.array([0, 0, 0, np.inf, -np.inf])
    if cells.nunique() <= _MAX_LEVELS:
        codes, labels = _labels_of(cells)
        counts = pd.Series(np.bincount(codes[codes >= 0], minlength=len(labels)), labels)
        counts = counts.groupby(level=0).sum().drop("", errors="ignore")
    if is_number and len(numbers := (numbers := _numbers_of(cells))[~np.isnan(numbers)]):
        if np.isinf(numbers).any():
            raise ValueError(f"Column {cells.name!r} holds infinity. Make those cells blank.")
        n_rows = len(numbers)
        moments[:] = n_rows, numbers.mean(), n_rows * numbers.var(), numbers.min(), numbers.max()
    return _Tally(counts, is_number, moments)


def _merge_columns(parts: list[list[_Tally]]) -> list[_Tally]:
    return [_merge(tallies) for tallies in zip(*parts, strict=True)]


def _merge(tallies: Sequence[_Tally]) -> _Tally:
    counts = None
    if all(tally.counts is not None for tally in tallies):
        counts = pd.concat([tally.counts for tally in tallies]).groupby(level=0).sum()
        counts = counts if len(counts) <= _MAX_LEVELS else None
    sizes, means, squares, lows, highs = np.array([tally.moments for tally in tallies]).T
    mean = sizes @ means / max(sizes.sum(), 1)
    squares = squares.sum() + sizes @ np.square(means - mean)
    moments = np.array([sizes.sum(), mean, squares, lows.min(), highs.max()])
    return _Tally(counts, all(tally.is_number for tally in tallies), moments)


def _covariate(name: Hashable, tally: _Tally, is_category: bool) -> Covariate:
    counts, (n_rows, mean, squares, low, high) = tally.counts, tally.moments.tolist()
    problem = f"{spelled('adjust_for')} names {name!r}"
    if counts is not None and not len(counts):
        raise ValueError(f"{problem}, which is blank in every row. Name another column.")
    if tally.is_number and not is_category and not _are_codes(counts, low, high):
        return Covariate(name, [], mean, float(np.sqrt(squares / n_rows)) or 1.0, low, high)
    if counts is None or counts[counts >= _MIN_LEVEL_ROWS].sum() <= counts.sum() / 2:
        n_labels = f"over {_MAX_LEVELS}" if counts is None else f"{len(counts):,}"
        raise ValueError(
            f"{problem}, which has {n_labels} labels: too many to estimate an effect for each. "
            "Group them into fewer, or give the column as numbers."
        )
    return Covariate(name, counts.index[counts >= _MIN_LEVEL_ROWS].tolist())


def _are_codes(counts: pd.Series | None, low: float, high: float) -> bool:
    """Whether the numbers are labels, such as batches that are counted from 0 or 1."""
    if counts is None or not all(label.lstrip("-").isdecimal() for label in counts.index):
        return False
    if len(counts) <= _MAX_CODES:
        return bool(counts.median() >= _MIN_LEVEL_ROWS)
    return low in (0, 1) and high - low + 1 == len(counts) and counts.mean() >= _ROWS_PER_CODE


def _cells_at(positions: Sequence[int], partition: Partition) -> list[pd.Series]:
    if isinstance(table := partition.table, csr_array):
        return [pd.Series(table[:, [at]].toarray()[:, 0], name=at) for at in positions]
    return [column_at(table, at) for at in positions]


def _labels_of(cells: pd.Series) -> tuple[Array, list[str]]:
    """Codes, with -1 for a missing cell, and labels as text. So 1, 1.0 and "1" are one level."""
    codes, values = pd.factorize(cells)
    labels = map(as_label, values.tolist())
    return codes, ["" if label is None else str(label).strip() for label in labels]


def _numbers_of(cells: pd.Series) -> Array:
    if cells.dtype.kind == "M":
        cells = (pd.to_datetime(cells, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    elif cells.dtype.kind not in "biuf":
        cells = pd.to_numeric(cells.astype(object), errors="coerce")
    return cells.to_numpy(float, na_value=np.nan)


def _with_covariates(columns: Sequence[Covariate], encoded: Any, cells: list[pd.Series]) -> Any:
    if encoded is None:
        return None
    values, unknown = zip(*map(Covariate.encode, columns, cells), strict=True)
    matrix = encoded.matrix
    matrix = replace(matrix, covariates=np.column_stack(values).astype(matrix.dtype))
    unseen = {column.name: found for column, found in zip(columns, unknown, strict=True) if found}
    return encoded._replace(matrix=matrix, unseen=encoded.unseen | unseen)
