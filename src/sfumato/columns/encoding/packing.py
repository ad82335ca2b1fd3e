"""Packing a batch of rows compactly: as codes where values are few, else as numbers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from sfumato.arrays import Array, owners_of, spans, starts_of
from sfumato.blocks.codes import Codes
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.packing import MAX_SLOTS, Packed, pack, pack_calls
from sfumato.blocks.sparse import Sparse
from sfumato.columns.codebook import Kind
from sfumato.columns.inputs.containers import Names, column_title
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.engines.data import LocalData
from sfumato.engines.threads import parallel_map

MAX_LEVELS = 10_000_000
# Whole numbers with more values than this are multiplied faster as floats than by lookup.
MAX_NUMBER_SLOTS = 64
_CELLS_AT_A_TIME = 2**24
_CELLS_WORTH_A_THREAD = 2**20
_LONG_ROW = 2048
EPOCH, DAY = pd.Timestamp(0, tz="UTC"), pd.Timedelta(days=1)


@dataclass(frozen=True)
class CodedColumns:
    """Dictionary-encoded columns. A cell is the index of a slot, which holds a number or label."""

    columns: Array  # (c,) positions in the table
    cells: Packed | Array  # the array, (rows, c), is for a column with too many slots for a byte
    slot_starts: Array  # (c + 1,)
    slots: Array  # float64 or object; NaN or None is missing

    @property
    def slot_columns(self) -> Array:
        return self.columns[owners_of(self.slot_starts)]

    def unpacked(self) -> Array:
        """Each cell's slot within its column, shape (c, rows)."""
        return self.cells.unpack() if isinstance(self.cells, Packed) else self.cells.T

    def block(self, features: Array, values: Array) -> Codes | Sparse:
        """The block in which slot s adds `values[s]` to feature `features[s]`."""
        if isinstance(self.cells, Packed):
            return Codes(self.cells, features, values)
        slots = (self.cells + self.slot_starts[:-1]).ravel()
        row_starts = np.arange(0, len(slots) + 1, len(self.columns))
        return Sparse(values[slots], features[slots].astype(np.int32), row_starts)

    def counts(self, weights: Array | None) -> Array:
        """The total weight of the rows in each slot."""
        n_slots = len(self.slots)
        dtype = np.float32 if weights is None else np.float64  # a chunk's plain counts are exact
        block = self.block(np.arange(n_slots), np.ones(n_slots, dtype))
        data = LocalData.of(Matrix((block,), n_slots, weights=weights))
        return data.total(lambda chunk: (chunk.sums(chunk.row_weights[None])[0].astype(float),))[0]


@dataclass(frozen=True)
class NumberColumns:
    """Columns of numbers, as given. NaN is missing."""

    columns: Array
    values: Array  # (rows, c)
    low: Array
    high: Array
    has_nan: Array


@dataclass
class PackedRows:
    n_rows: int
    coded: list[CodedColumns] = field(default_factory=list)
    measured: list[NumberColumns] = field(default_factory=list)
    kinds: dict[int, Kind] = field(default_factory=dict)  # where the dtype is not a plain number
    orders: dict[int, list[Any]] = field(default_factory=dict)  # of ordered categoricals
    float_types: set[np.dtype[Any]] = field(default_factory=set)
    weights: Array | None = None
    has_every_row: bool = True  # False if rows of weight 0 were set aside


def pack_rows(
    table: Any,
    columns: Array,
    sources: Array,
    discrete: Array,
    names: Names,
    factorized: Mapping[int, "Factorized"] | None = None,
) -> PackedRows:
    """Read `columns` from positions `sources` of `table`; `discrete` marks those read as levels.

    `factorized` has the columns whose labels are known from an earlier packing of these rows.
    """
    packer = _Packer(PackedRows(len(table)), discrete, names, factorized or {})
    if isinstance(table, pd.DataFrame):
        packer.add_frame(table, columns, sources)
    elif isinstance(table, GenotypeTable):
        packer.add_genotypes(table, columns, sources)
    else:
        packer.add_numbers(table, columns, sources)
    packer.pack_labels()
    return packer.rows


def infinity_error(names: Names, column: int) -> ValueError:
    return ValueError(
        f"Found infinity (inf) in {column_title(names, column)}. "
        "Replace it with a finite number, or with NaN if the value is unknown."
    )


def as_label(value: Any) -> Any:
    """A level as plain data that a model file can hold; None if it is blank."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return value if value.strip() else None
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int) else str(value)


def labels_of(levels: Any, names: Names, column: int) -> list[Any]:
    """The distinct values of a column as labels."""
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Found {len(levels):,} levels in {column_title(names, column)}; the limit "
            f"is {MAX_LEVELS:,}. Leave it out with ignore."
        )
    labels = [as_label(level) for level in levels.tolist()]
    if np.inf in labels or -np.inf in labels:
        raise infinity_error(names, column)
    return labels


def fits_in_slots(low: Array, high: Array, has_nan: Array, discrete: Array) -> Array:
    """Whether each column, if its numbers are whole, gets a slot for each of them."""
    with np.errstate(over="ignore"):
        n_slots = high - low + 1 + has_nan
    return (n_slots <= np.where(discrete, MAX_SLOTS, MAX_NUMBER_SLOTS)) & (abs(low) < 2**52)


def number_slots(low: Array, high: Array, has_nan: Array) -> tuple[Array, Array, Array]:
    """The number that slot 0 would hold in each column, the slots' boundaries, and the slots."""
    firsts = (low - has_nan).astype(np.int64)
    starts = starts_of(high.astype(np.int64) - firsts + 1)
    slots = (firsts - starts[:-1])[owners_of(starts)] + np.arange(starts[-1], dtype=float)
    slots[starts[:-1][has_nan]] = np.nan
    return firsts, starts, slots


@dataclass
class _Packer:
    rows: PackedRows
    discrete: Array  # by column of the table
    names: Names
    factorized: Mapping[int, "Factorized"]
    labelled: list[tuple[int, Any]] = field(default_factory=list)

    def add_frame(self, frame: pd.DataFrame, columns: Array, sources: Array) -> None:
        dtypes = frame.dtypes.tolist()
        plain: dict[Any, list[int]] = defaultdict(list)
        others: list[int] = []
        for index, source in enumerate(sources.tolist()):
            dtype = dtypes[source]
            is_plain = isinstance(dtype, np.dtype) and dtype.kind in "iuf"
            (plain[dtype] if is_plain else others).append(index)
        for indices in plain.values():
            values = _select(frame, sources[indices]).to_numpy()
            self.add_numbers(values, columns[indices], np.arange(len(indices)))
        converted: dict[int, Array] = {}
        all_series = _select(frame, sources[others]).items() if others else ()
        for column, (_, series) in zip(columns[others].tolist(), all_series, strict=True):
            numbers = self._as_numbers(series, column)
            if numbers is None:
                self.labelled.append((column, series.array))
            else:
                converted[column] = numbers
        if converted:
            values = np.stack(list(converted.values())).T
            self.add_numbers(values, np.array(list(converted)), np.arange(len(converted)))

    def add_genotypes(self, table: GenotypeTable, columns: Array, sources: Array) -> None:
        variants = sources - table.people.shape[1]
        is_variant = variants >= 0
        self.add_frame(table.people, columns[~is_variant], sources[~is_variant])
        if not len(variants := variants[is_variant]):
            return
        calls = np.asarray(table.calls)
        is_all = np.array_equal(variants, np.arange(len(calls)))
        calls = np.ascontiguousarray(calls) if is_all else calls[variants]
        packed, has_missing = pack_calls(calls, len(table), table.flipped[variants])
        _, starts, slots = number_slots(
            np.zeros(len(variants)), np.full(len(variants), 2), has_missing
        )
        self.rows.float_types.add(np.dtype(np.float32))  # as in its frame
        self.rows.coded.append(CodedColumns(columns[is_variant], packed, starts, slots))

    def _as_numbers(self, series: pd.Series, column: int) -> Array | None:
        """The cells as floats, or None if they are labels. Notes what kind the dtype implies."""
        dtype = series.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            self.rows.kinds[column] = Kind.ORDERED if dtype.ordered else Kind.CATEGORY
            if dtype.ordered:
                self.rows.orders[column] = [as_label(level) for level in dtype.categories.tolist()]
            return None
        if dtype.kind == "c":
            raise ValueError(f"Complex data not supported: {column_title(self.names, column)}.")
        content = types.infer_dtype(series, skipna=True) if dtype.kind == "O" else dtype.kind
        if content in ("i", "u", "f", "integer", "floating", "mixed-integer-float", "decimal"):
            return series.to_numpy(np.float64, na_value=np.nan)
        if content in ("m", "timedelta"):
            return (pd.to_timedelta(series) / DAY).to_numpy(np.float64, na_value=np.nan)
        if content in ("M", "datetime", "datetime64", "date") and not self.discrete[column]:
            self.rows.kinds[column] = Kind.DATE
            return days_of(series)
        self.rows.kinds[column] = Kind.CATEGORY
        return None

    def add_numbers(self, values: Array, columns: Array, sources: Array) -> None:
        values = _as_numba_dtype(values)
        if values.dtype.kind == "f":
            self.rows.float_types.add(values.dtype)
        low, high, has_nan = (extreme[sources] for extreme in _extremes(values))
        if (infinite := np.isinf(low) | np.isinf(high)).any():
            raise infinity_error(self.names, int(columns[infinite][0]))
        discrete = self.discrete[columns]
        small = fits_in_slots(low, high, has_nan, discrete)
        if values.dtype.kind == "f" and small.any():
            small[small] = are_whole(values, sources[small])
        if small.any():
            firsts, starts, slots = number_slots(low[small], high[small], has_nan[small])
            packed = pack(values, sources[small], firsts, np.diff(starts))
            self.rows.coded.append(CodedColumns(columns[small], packed, starts, slots))
        for index in np.flatnonzero(discrete & ~small):
            self.labelled.append((int(columns[index]), values[:, sources[index]]))
        if (other := ~discrete & ~small).any():
            is_all = np.array_equal(sources[other], np.arange(values.shape[1]))
            cells = values if is_all else values[:, sources[other]]
            part = NumberColumns(columns[other], cells, low[other], high[other], has_nan[other])
            self.rows.measured.append(part)

    def pack_labels(self) -> None:
        n_rows = self.rows.n_rows
        for batch in spans(len(self.labelled), max(_CELLS_AT_A_TIME // n_rows, 64)):
            items = self.labelled[batch]
            threaded = n_rows * len(items) >= _CELLS_WORTH_A_THREAD
            parts = (
                parallel_map(self._factorize, items) if threaded else map(self._factorize, items)
            )
            self.rows.coded.extend(_join(list(parts)))

    def _factorize(self, item: tuple[int, Any]) -> "Factorized":
        column, values = item
        if column in self.factorized:
            return self.factorized[column]
        if type(values) is pd.arrays.NumpyExtensionArray:  # pandas 2 warns of these
            values = np.asarray(values)
        if isinstance(values, pd.Categorical) and len(values.categories) <= max(len(values), 64):
            codes, levels = values.codes, values.categories
        else:
            try:
                codes, levels = pd.factorize(values)
            except (TypeError, NotImplementedError) as error:
                raise TypeError(
                    f"Cannot read {column_title(self.names, column)}: each argument must be a "
                    f"string, a number or a date, not a list or mapping ({error})."
                ) from error
        labels = labels_of(levels, self.names, column)
        first = -1 if codes.min() < 0 else 0
        return Factorized(column, _narrowed(codes, len(labels)), first, [None] * -first + labels)


@dataclass(frozen=True)
class Factorized:
    """One column of labels, as `pd.factorize` gives it."""

    column: int
    codes: Array
    first: int  # the code of slot 0
    slots: list[Any]


def _narrowed(codes: Array, n_labels: int) -> Array:
    return codes.astype(np.int8 if n_labels < 128 else np.int32, copy=False)


def factorized_columns(rows: PackedRows, wanted: Array) -> dict[int, Factorized]:
    """The `wanted` columns of labels. Unpacking them is far quicker than hashing them again."""
    found = {}
    for part in rows.coded:
        if part.slots.dtype == object and len(indices := np.flatnonzero(wanted[part.columns])):
            codes = part.unpacked()
            for index, column in zip(indices, part.columns[indices].tolist(), strict=True):
                slots = part.slots[part.slot_starts[index] : part.slot_starts[index + 1]].tolist()
                found[column] = Factorized(column, _narrowed(codes[index], len(slots)), 0, slots)
    return found


def _join(labelled: list[Factorized]) -> Iterator[CodedColumns]:
    for fits_a_byte in True, False:
        parts = [part for part in labelled if (len(part.slots) <= MAX_SLOTS) == fits_a_byte]
        if not parts:
            continue
        codes = np.stack([part.codes for part in parts]).T
        firsts = np.array([part.first for part in parts])
        n_slots = np.array([len(part.slots) for part in parts])
        cells = (
            pack(codes, np.arange(len(parts)), firsts, n_slots) if fits_a_byte else codes - firsts
        )
        slots = np.array([slot for part in parts for slot in part.slots], object)
        yield CodedColumns(
            np.array([part.column for part in parts]), cells, starts_of(n_slots), slots
        )


def days_of(dates: Any) -> Array:
    """Days since 1970 as floats; NaN where a cell is no date."""
    stamps = pd.to_datetime(pd.Series(dates), utc=True, errors="coerce")
    return ((stamps - EPOCH) / DAY).to_numpy(np.float64, na_value=np.nan)


def _select(frame: pd.DataFrame, sources: Array) -> pd.DataFrame:
    if len(sources) == frame.shape[1] and np.all(np.diff(sources) > 0):
        return frame
    return frame.take(sources, axis=1)


def _as_numba_dtype(values: Array) -> Array:
    if values.dtype.kind == "b":
        return values.view(np.uint8)
    if values.dtype.kind == "f" and values.dtype.itemsize not in (4, 8):
        return values.astype(np.float32 if values.dtype.itemsize < 4 else np.float64)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _row_spans(values: Array) -> list[slice]:
    return spans(len(values), max(_CELLS_WORTH_A_THREAD // values.shape[1], 4096))


def _reduce_columns(extreme: np.ufunc, part: Array) -> Array:
    """`extreme.reduce(part)`. NumPy has an overhead per row, so short rows are joined first."""
    n_joined = _LONG_ROW // part.shape[1]
    if n_joined > 1 and len(part) > 4 * n_joined and part.flags.c_contiguous:
        n_whole = len(part) - len(part) % n_joined
        joined = extreme.reduce(part[:n_whole].reshape(-1, n_joined * part.shape[1]))
        part = np.vstack([joined.reshape(n_joined, -1), part[n_whole:]])
    return extreme.reduce(part)


def _extremes(values: Array) -> tuple[Array, Array, Array]:
    """Each column's least and greatest value (NaN if it is empty), and whether it holds a NaN."""

    def scan(rows: slice) -> tuple[Array, Array, Array]:
        part = values[rows]
        low, high = _reduce_columns(np.minimum, part), _reduce_columns(np.maximum, part)
        has_nan = low != low
        if has_nan.any():
            low, high = _reduce_columns(np.fmin, part), _reduce_columns(np.fmax, part)
        return low, high, has_nan

    lows, highs, has_nans = zip(*parallel_map(scan, _row_spans(values)), strict=True)
    low, high = np.fmin.reduce(lows), np.fmax.reduce(highs)
    return low.astype(np.float64), high.astype(np.float64), np.max(has_nans, axis=0)


def are_whole(values: Array, sources: Array) -> Array:
    """Whether each of the columns `sources` holds only whole numbers and NaN."""
    whole = np.ones(len(sources), bool)
    if values.dtype.kind == "f":
        for rows in slice(64), *_row_spans(values):  # the first rows rule out most columns
            undecided = np.flatnonzero(whole)
            part = values[rows]
            if 4 * len(undecided) > values.shape[1]:  # cheaper than picking the columns out
                whole &= ~np.any(np.floor(part) < part, axis=0)[sources]
            elif len(undecided):
                part = part[:, sources[undecided]]
                whole[undecided] = ~np.any(np.floor(part) < part, axis=0)
    return whole
