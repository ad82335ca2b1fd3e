"""A table that has its variables down the side, turned so that they are its columns.

In a table with genes or markers down the side: which columns are no samples.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pandas as pd
import pyarrow as pa

from sfumato import limits
from sfumato.arrays import Array, starts_of
from sfumato.columns.codebook import (
    FileInfo,
    Reason,
)
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import CodedText, TextColumn
from sfumato.columns.parsing.marks import MISSING_MARKS, is_quantity
from sfumato.files.frame import read_columns
from sfumato.files.layout.grid import Grid
from sfumato.files.layout.names import column_names, unique
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source

_ID = "id"
_CELLS_JUDGED = 200
_SKIPPED = "Skipped, as they only describe the names: {0}."
_ODD = "{0} became a row, but is unlike the others. If it is no sample, delete that column."
ReadGrid = Callable[[Source, ReadOptions], tuple[Grid, FileInfo]]

Cells = Mapping[str, list[str]]  # some of each column

# As featureCounts, RSEM, Salmon, HapMap, DArT, PLINK, bcftools and genetic maps head them.
_ANNOTATION = re.compile(
    r"chr(om(osome)?)?|(phys(ical)?|genetic|map|snp)?(pos(ition)?|bp|cm)|strand|alleles?"
    r"|(gene|transcript|tx|exonic)?(eff(ective)?)?len(gth)?|(chrom|gene|tx)(start|end)(bp)?|qual"
    r"|entrez(gene)?(id)?|gccontent|maf|callrate|assembly|center|(prot|assay|panel)lsid|qccode"
)
_SPAN = {"start", "end"}, {"start", "stop"}
_MOST_LEADING = 20
_MOST_CALLS, _LEAST_ROWS = 20, 20
_ALIKE, _UNLIKE = 0.7, 0.35  # rank correlations


def read_transposed(read_grid: ReadGrid, source: Source, options: ReadOptions) -> pd.DataFrame:
    """The header names the rows, and the first column the columns. Cells are typed afterwards."""
    grid, file = _read_as_saved(read_grid, source, options)
    limits.refuse_above(len(grid.columns[0]), limits.MAX_COLUMNS, "rows to turn into columns")
    by_name, notes = dict(zip(grid.names, grid.columns, strict=True)), list(grid.notes)
    cells = {name: _some_cells(column) for name, column in by_name.items()}
    labels = side_columns(cells, bool(file.header_rows))
    header = [_as_text(by_name[name]).to_pylist() for name in labels[:1]]
    if labels[1:]:
        notes.append(Note.quoting(_SKIPPED, labels[1:], most=12))
    for name in labels:
        del by_name[name], cells[name]
    if not by_name:
        raise ValueError(f"{source.name} has no column of values to make a row of.")
    if odd := odd_first_sample(cells):
        notes.append(Note.quoting(_ODD, [odd]))
    names = column_names(header, len(grid.columns[0]))
    columns = _turned(list(by_name.values()))
    ids = []
    if file.header_rows != 0:
        *names, id_name = unique([*names, _ID])
        ids, columns = [id_name], [pa.array(list(by_name)), *columns]
        options = replace(options, as_typed=[id_name, *options.as_typed])
    notes.append(Note("Rows and columns are swapped."))
    turned = Grid([*ids, *names], columns, notes, may_end_in_total=grid.may_end_in_total)
    table = read_columns(turned, file, options)
    codebook = table.codebook.with_fields(ids, reason=Reason.IDENTIFIER)
    return table._replace(codebook=codebook).to_frame()


def _read_as_saved(
    read_grid: ReadGrid, source: Source, options: ReadOptions
) -> tuple[Grid, FileInfo]:
    """The rules that find a header go by columns of one kind, so they do not apply here."""
    layout = "format", "encoding", "separator", "sheet", "skip_rows", "header_rows", "decimal"
    own = ReadOptions(**{name: getattr(options, name) for name in layout})
    if own.header_rows is not None:
        return read_grid(source, own)
    grid, file = read_grid(source, replace(own, header_rows=1))
    if file.header_rows and is_quantity(grid.names[0]):  # no corner, so only numbers
        return read_grid(source, replace(own, header_rows=0))
    return grid, file


def _some_cells(column: TextColumn) -> list[str]:
    """From all over the column, since markers come sorted by chromosome."""
    rows = np.arange(0, len(column), len(column) // _CELLS_JUDGED + 1)
    if isinstance(column, CodedText):  # these share their strings, in however many columns
        return np.array(column.labels, object)[column.codes[rows]].tolist()
    return _as_text(column.take(rows)).to_pylist()


def _as_text(column: TextColumn) -> pa.Array:
    if isinstance(column, CodedText):
        return pa.array(column.labels, pa.string()).take(column.codes)
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return whole.cast(pa.string()).fill_null("")


def _coded(column: TextColumn) -> tuple[pa.Array, Array]:
    if isinstance(column, CodedText):
        return pa.array(column.labels, pa.large_string()), column.codes
    coded = _as_text(column).dictionary_encode()
    return coded.dictionary.cast(pa.large_string()), coded.indices.to_numpy()


def _turned(columns: list[TextColumn]) -> list[TextColumn]:
    """Only the codes of the distinct cells are moved."""
    labels, codes = zip(*map(_coded, columns), strict=True)
    shared = pa.concat_arrays(labels).dictionary_encode()
    places, starts = shared.indices.to_numpy(), starts_of(np.array(list(map(len, labels))))
    cells = np.stack([places[start:][own] for start, own in zip(starts, codes, strict=False)], 1)
    turned: list[TextColumn] = []
    for row in cells:
        own, found = pd.factorize(row)
        if len(found) < 256:
            turned.append(
                CodedText(shared.dictionary.take(found).to_pylist(), own.astype(np.uint8))
            )
        else:
            turned.append(shared.dictionary.take(row).cast(pa.string()))
    return turned


def side_columns(cells: Cells, has_header: bool) -> list[str]:
    """The column that names the variables, and then those that describe them."""
    texts = [name for name, own in cells.items() if _is_text(own)]
    known = _known_by_name(list(cells), texts) if has_header else []
    others = {name for name, own in cells.items() if not set(own) <= MISSING_MARKS} - {*known}
    is_numeric = len(others.intersection(texts)) <= len(others) / 2
    labels = _among_numbers(cells, texts, has_header) if is_numeric else [next(iter(cells))]
    if not has_header:
        return labels
    found = list(dict.fromkeys([*labels, *_leading(cells, {*labels, *known}), *known]))
    # The names may follow the chromosome. A stable sort keeps text before serial numbers.
    return sorted(found, key=lambda name: (_mostly_repeats(cells[name]), name in known))


def _is_text(cells: list[str]) -> bool:
    distinct = set(cells)
    return not (distinct <= MISSING_MARKS or any(map(is_quantity, distinct)))


def _mostly_repeats(cells: list[str]) -> bool:
    return 4 * len(set(cells)) < len(cells)


def _among_numbers(cells: Cells, texts: list[str], has_header: bool) -> list[str]:
    """The columns of text wherever they stand, and a first column of serial numbers."""
    first, own = next(iter(cells.items()))
    if not all(is_quantity(cell) or cell in MISSING_MARKS for cell in own):
        return list(dict.fromkeys([first, *texts]))
    are_serial = has_header and all(map(str.isdecimal, own)) and len(set(own)) == len(own)
    return [*texts, first] if are_serial and (not texts or texts[0] == list(cells)[1]) else texts


def _known_by_name(names: list[str], texts: list[str]) -> list[str]:
    """A digit tells a sample, such as Pos1, but bcftools numbers all columns."""
    words = [re.sub(r"\[\d+\]|[\W_]", "", name.lower()) for name in names[:_MOST_LEADING]]
    span = {at + one for at in range(len(words)) if {*words[at:][:2]} in _SPAN for one in (0, 1)}

    def is_known(at: int, word: str) -> bool:
        if word in ("ref", "alt"):  # in numbers, a reference sample
            return names[at] in texts
        is_control = word == "pos" and "neg" in words
        return at in span or (bool(_ANNOTATION.fullmatch(word)) and not is_control)

    return [names[at] for at, word in enumerate(words) if is_known(at, word)]


def _leading(cells: Cells, found: set[str]) -> list[str]:
    """The unnumbered ones within a leading block, and those after it with no genotype calls."""
    names = list(cells)
    last = max((at for at, name in enumerate(names) if name in found), default=-1)
    if last >= min(_MOST_LEADING, len(names) / 2):
        return []
    later = names[max(len(names) // 2, len(names) - _MOST_LEADING) :]
    calls = {cell for name in later for cell in cells[name]} - MISSING_MARKS

    def holds_no_calls(name: str) -> bool:
        filled = [cell for cell in cells[name] if cell not in MISSING_MARKS]
        return len(filled) >= _LEAST_ROWS and sum(c in calls for c in filled) < len(filled) / 10

    others = takewhile(holds_no_calls, names[last + 1 :]) if len(calls) <= _MOST_CALLS else ()
    return [*(name for name in names[: last + 1] if not re.search(r"\d", name)), *others]


def odd_first_sample(samples: Cells) -> str | None:
    """The first column, if the next ones rise and fall together and it does not."""
    some = pd.DataFrame({name: samples[name] for name in list(samples)[:6]})
    if len(some) < _LEAST_ROWS or some.shape[1] < 4:
        return None
    alike = some.apply(pd.to_numeric, errors="coerce").corr("spearman").to_numpy()
    is_odd = np.median(alike[0, 1:]) < _UNLIKE and np.median(np.diag(alike, 1)[1:]) > _ALIKE
    return str(some.columns[0]) if is_odd else None
