"""Transpose a table that has its variables, such as genes or markers, down the side.

Columns that annotate the variables, such as a gene's length, are no samples and are skipped.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa

from sfumato import limits
from sfumato.arrays import Array, starts_of
from sfumato.columns.codebook import FileInfo, Reason
from sfumato.columns.lexicon import LazyPattern
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import CodedText, TextColumn
from sfumato.columns.parsing.marks import MISSING_MARKS, is_quantity
from sfumato.files.frame import read_columns
from sfumato.files.layout.grid import Grid
from sfumato.files.layout.names import column_names, unique
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source

_ID = "id"
_SAMPLED_CELLS = 200
_SKIPPED = "Skipped, as they only describe the names: {0}."
_ODD = "{0} became a row, but is unlike the others. If it is no sample, delete that column."

# As featureCounts, RSEM, Salmon, HapMap, DArT, PLINK, bcftools and genetic maps head them.
_ANNOTATION = re.compile(
    r"chr(om)?|(phys(ical)?|genetic|map|snp)?(pos(ition)?|bp|cm)"
    r"|(gene|transcript|tx|exonic)?(eff(ective)?)?len(gth)?|(chrom|gene|tx)(start|end)(bp)?|qual"
    r"|entrez(gene)?(id)?|gccontent|maf|callrate|assembly|center|(prot|assay|panel)lsid|qccode"
)
_ANNOTATION_WORD = LazyPattern("(?i){layout.annotations}")
_START, _END = LazyPattern("(?i){layout.starts}"), LazyPattern("(?i){layout.ends}")
_MAX_LEADING = 20
_MAX_CALLS, _MIN_ROWS = 20, 20
_ALIKE, _UNLIKE = 0.7, 0.35  # rank correlations

ReadGrid = Callable[[Source, ReadOptions], tuple[Grid, FileInfo]]
Cells = Mapping[str, list[str]]  # a sample of each column


def read_transposed(read_grid: ReadGrid, source: Source, options: ReadOptions) -> pd.DataFrame:
    """The header names the rows, and the first column the columns. Cells are typed afterwards."""
    grid, file = _read_as_saved(read_grid, source, options)
    limits.refuse_above(len(grid.columns[0]), limits.MAX_COLUMNS, "rows to turn into columns")
    by_name, notes = dict(zip(grid.names, grid.columns, strict=True)), list(grid.notes)
    cells = {name: _sample_cells(column) for name, column in by_name.items()}
    labels = _annotation_columns(cells, bool(file.header_rows))
    header = [_as_text(by_name[name]).to_pylist() for name in labels[:1]]
    if labels[1:]:
        notes.append(Note.quoting(_SKIPPED, labels[1:], most=12))
    for name in labels:
        del by_name[name], cells[name]
    if not by_name:
        raise ValueError(f"{source.name} has no column of values to make a row of.")
    if odd := _outlying_first_sample(cells):
        notes.append(Note.quoting(_ODD, [odd]))
    names = column_names(header, len(grid.columns[0]))
    columns = _transpose(list(by_name.values()))
    ids = []
    if file.header_rows != 0:
        *names, id_name = unique([*names, _ID])
        ids, columns = [id_name], [pa.array(list(by_name)), *columns]
        options = replace(options, as_typed=[id_name, *options.as_typed])
    notes.append(Note("Rows and columns are swapped."))
    transposed = Grid([*ids, *names], columns, notes, may_end_in_total=grid.may_end_in_total)
    table = read_columns(transposed, file, options)
    codebook = table.codebook.with_fields(ids, reason=Reason.IDENTIFIER)
    return table._replace(codebook=codebook).to_frame()


def _read_as_saved(
    read_grid: ReadGrid, source: Source, options: ReadOptions
) -> tuple[Grid, FileInfo]:
    """The grid before transposing. Its columns mix kinds, so the header is not voted on."""
    layout = "format", "encoding", "separator", "sheet", "skip_rows", "header_rows", "decimal"
    as_saved = ReadOptions(**{name: getattr(options, name) for name in layout})
    if as_saved.header_rows is not None:
        return read_grid(source, as_saved)
    grid, file = read_grid(source, replace(as_saved, header_rows=1))
    if file.header_rows and is_quantity(grid.names[0]):  # no corner, so only numbers
        return read_grid(source, replace(as_saved, header_rows=0))
    return grid, file


def _sample_cells(column: TextColumn) -> list[str]:
    """Evenly spaced cells of a column, since markers come sorted by chromosome."""
    rows = np.arange(0, len(column), len(column) // _SAMPLED_CELLS + 1)
    if isinstance(column, CodedText):  # these share their strings, in however many columns
        return np.array(column.labels, object)[column.codes[rows]].tolist()
    return _as_text(column.take(rows)).to_pylist()


def _as_text(column: TextColumn) -> pa.Array:
    if isinstance(column, CodedText):
        return pa.array(column.labels, pa.string()).take(column.codes)
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return whole.cast(pa.string()).fill_null("")


def _dictionary_encode(column: TextColumn) -> tuple[pa.Array, Array]:
    if isinstance(column, CodedText):
        return pa.array(column.labels, pa.large_string()), column.codes
    coded = _as_text(column).dictionary_encode()
    return coded.dictionary.cast(pa.large_string()), coded.indices.to_numpy()


def _transpose(columns: list[TextColumn]) -> list[TextColumn]:
    """The rows as columns. Cells are dictionary-encoded, so that only integers move."""
    labels, codes = zip(*map(_dictionary_encode, columns), strict=True)
    shared = pa.concat_arrays(labels).dictionary_encode()
    places, starts = shared.indices.to_numpy(), starts_of(np.array(list(map(len, labels))))
    pairs = zip(starts, codes, strict=False)
    cells = np.stack([places[start:][column_codes] for start, column_codes in pairs], axis=1)
    transposed: list[TextColumn] = []
    for row in cells:
        row_codes, distinct = pd.factorize(row)
        if len(distinct) < 256:
            row_labels = shared.dictionary.take(distinct).to_pylist()
            transposed.append(CodedText(row_labels, row_codes.astype(np.uint8)))
        else:
            transposed.append(shared.dictionary.take(row).cast(pa.string()))
    return transposed


def _annotation_columns(cells: Cells, has_header: bool) -> list[str]:
    """The column that names the variables, and then those that describe them."""
    texts = [name for name, column in cells.items() if _is_text(column)]
    known = _known_by_name(list(cells), texts) if has_header else []
    others = {name for name, column in cells.items() if not set(column) <= MISSING_MARKS} - {*known}
    is_numeric = len(others.intersection(texts)) <= len(others) / 2
    labels = _labels_among_numbers(cells, texts, has_header) if is_numeric else [next(iter(cells))]
    if not has_header:
        return labels
    annotations = list(
        dict.fromkeys([*labels, *_nearby_annotations(cells, {*labels, *known}), *known])
    )
    # The names may follow the chromosome. A stable sort keeps text before serial numbers.
    return sorted(annotations, key=lambda name: (_mostly_repeats(cells[name]), name in known))


def _is_text(cells: list[str]) -> bool:
    distinct = set(cells)
    return not (distinct <= MISSING_MARKS or any(map(is_quantity, distinct)))


def _mostly_repeats(cells: list[str]) -> bool:
    return 4 * len(set(cells)) < len(cells)


def _labels_among_numbers(cells: Cells, texts: list[str], has_header: bool) -> list[str]:
    """The columns of text wherever they stand, and a first column of serial numbers."""
    first, column = next(iter(cells.items()))
    if not all(is_quantity(cell) or cell in MISSING_MARKS for cell in column):
        return list(dict.fromkeys([first, *texts]))
    are_serial = has_header and all(map(str.isdecimal, column)) and len(set(column)) == len(column)
    return [*texts, first] if are_serial and (not texts or texts[0] == list(cells)[1]) else texts


def _known_by_name(names: list[str], texts: list[str]) -> list[str]:
    """The columns named as annotations. Pos1 is a sample, but bcftools' [2]POS is none."""
    words = [re.sub(r"\[\d+\]|[\W_]", "", name.lower()) for name in names[:_MAX_LEADING]]
    starts, ends = _START.fullmatch, _END.fullmatch
    span = {
        at + offset
        for at, pair in enumerate(pairwise(words))
        if any(map(starts, pair)) and any(map(ends, pair))
        for offset in (0, 1)
    }

    def is_known(at: int, word: str) -> bool:
        if word in ("ref", "alt"):  # in numbers, a reference sample
            return names[at] in texts
        is_control = word == "pos" and "neg" in words
        is_annotation = _ANNOTATION.fullmatch(word) or _ANNOTATION_WORD.fullmatch(word)
        return at in span or (bool(is_annotation) and not is_control)

    return [names[at] for at, word in enumerate(words) if is_known(at, word)]


def _nearby_annotations(cells: Cells, annotations: set[str]) -> list[str]:
    """Further annotations near the known ones.

    They lie before the last known one and have no digit in their names, or follow it and hold no
    genotype calls.
    """
    names = list(cells)
    last = max((at for at, name in enumerate(names) if name in annotations), default=-1)
    if last >= min(_MAX_LEADING, len(names) / 2):
        return []
    later = names[max(len(names) // 2, len(names) - _MAX_LEADING) :]
    calls = {cell for name in later for cell in cells[name]} - MISSING_MARKS

    def holds_no_calls(name: str) -> bool:
        filled = [cell for cell in cells[name] if cell not in MISSING_MARKS]
        return len(filled) >= _MIN_ROWS and sum(c in calls for c in filled) < len(filled) / 10

    others = takewhile(holds_no_calls, names[last + 1 :]) if len(calls) <= _MAX_CALLS else ()
    return [*(name for name in names[: last + 1] if not re.search(r"\d", name)), *others]


def _outlying_first_sample(samples: Cells) -> str | None:
    """The first column's name, if the next ones correlate with one another but not with it."""
    first_columns = pd.DataFrame({name: samples[name] for name in list(samples)[:6]})
    if len(first_columns) < _MIN_ROWS or first_columns.shape[1] < 4:
        return None
    alike = first_columns.apply(pd.to_numeric, errors="coerce").corr("spearman").to_numpy()
    is_odd = np.median(alike[0, 1:]) < _UNLIKE and np.median(np.diag(alike, 1)[1:]) > _ALIKE
    return str(first_columns.columns[0]) if is_odd else None
