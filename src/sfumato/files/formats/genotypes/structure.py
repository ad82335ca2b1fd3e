"""STRUCTURE files. Their layout is set in another file, so it is inferred from the cells."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import Codebook, FileInfo
from sfumato.columns.notes import Note
from sfumato.files.formats.genotypes.loci import (
    INDIVIDUAL,
    MISSING,
    POPULATION,
    declared_missing,
    frame_of_loci,
    numbered_lines,
)
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source
from sfumato.wording import counted, listed, spelled

_MAX_LEADING = 12  # label, population, flag, location, phenotype and extra columns
_MAX_HEADER_LINES = 3  # marker names, recessive alleles and map distances
_NUMBER = re.compile(r"-?[0-9.]+(e[-+]?[0-9]+)?|NA")
_ALLELE = re.compile(r"-?[0-9]{1,9}|NA")
_COPY = re.compile(r"[-_.]?[12ab]", re.IGNORECASE)
_NAME_THEM = "Add a first line with the name of each locus, and nothing else."


class _Row(NamedTuple):
    line: int
    text: str
    width: int
    start: list[str]  # the cells that may come before the alleles, and two more


class _Layout(NamedTuple):
    n_leading: int  # columns before the alleles
    n_lines: int  # for each individual
    n_columns: int  # for each locus


def read(source: Source, options: ReadOptions) -> pd.DataFrame:
    lines, encoding = numbered_lines(source, options)
    header, rows = _header_and_rows([line for line in lines if not line[1].startswith("# ")])
    if not rows or rows[0].width < 2:
        raise ValueError(f"{source.name} has no lines of a label and alleles, with spaces between.")
    _refuse_cut_allele(rows, source)
    layout, loci = _layout(header, rows, options.like)
    alleles = np.array([_alleles(row, layout.n_leading) for row in rows])
    alleles = alleles.reshape(-1, layout.n_lines, len(loci), layout.n_columns)
    alleles = alleles.transpose(0, 2, 1, 3).reshape(len(alleles), len(loci), -1)
    notes = [_layout_note(layout, bool(header))]
    is_missing = (alleles < 0) | declared_missing(alleles, options)
    if not is_missing.any() and _zero_is_missing(alleles):
        is_missing = alleles == 0
        notes.append("Allele 0 is read as missing, as no individual has it beside another.")
    alleles[is_missing] = MISSING
    names = [INDIVIDUAL, POPULATION, *(f"extra_{n}" for n in range(1, layout.n_leading))]
    descriptions = {
        name: ["" if row.start[at] == "-9" else row.start[at] for row in rows[:: layout.n_lines]]
        for at, name in enumerate(names[: layout.n_leading])
    }
    file = FileInfo(source.name, "structure", encoding, notes=list(map(Note, notes)))
    return frame_of_loci(descriptions, loci, alleles, file, options, alleles.shape[2] == 1)


def _header_and_rows(lines: list[tuple[int, str]]) -> tuple[list[str], list[_Row]]:
    """The names in the first line, if it has any, and the lines of alleles."""
    rows = [_row(number, text.replace('"', "")) for number, text in lines]
    rows = [row for row in rows if row.width]
    sizes = Counter(row.width for row in rows)
    width = max(sizes, key=lambda size: (sizes[size], size), default=0)
    header: list[str] = []
    for _ in range(min(_MAX_HEADER_LINES, len(rows))):
        cells = rows[0].text.split()
        if len(cells) >= width and _NUMBER.fullmatch(cells[-1]):
            break
        if not header and cells[0] != "-1":  # with which map distances start
            header = cells
        elif not all(map(_NUMBER.fullmatch, cells)):
            break
        del rows[0]
    for row in rows:
        if row.width != width:
            raise ValueError(
                f"Line {row.line:,} has {counted(row.width, 'cell')}, but most have {width:,}: "
                f"{listed([row.text])}. Labels cannot hold spaces, lines of phase information are "
                f"not read, and a title needs {spelled('skip_rows')}."
            )
    return header, rows


def _row(number: int, text: str) -> _Row:
    cells = text.split()
    return _Row(number, text, len(cells), cells[: _MAX_LEADING + 2])


def _refuse_cut_allele(rows: list[_Row], source: Source) -> None:
    """Raise if the file stops within its last allele, as 208 cut to 20 with no line end."""
    *above, last = (row.text.rsplit(None, 1)[-1] for row in rows)
    called = [allele for allele in above if allele.isdecimal() and int(allele)]
    is_shortest = len(called) > 1 and len(last) < min(map(len, called))
    is_cut = is_shortest and any(allele.startswith(last) for allele in called)
    if is_cut and source.mapped()[-1:].isdigit():
        raise ValueError(
            f"Line {rows[-1].line:,} ends in {last!r}, so {source.name} seems to be cut off. If "
            "that is the whole allele, end the line with a line break."
        )


def _layout(
    header: list[str], rows: list[_Row], like: Codebook | None
) -> tuple[_Layout, list[str]]:
    """The layout, and the names of the loci."""
    n_lines, width = _lines_per_individual(rows), rows[0].width
    if header and not _names_leading_columns(header, width):
        return _named_layout(header, n_lines, width)
    n_columns = 2 // n_lines
    n_known = sum(name.startswith("locus_") for name in like.entries) if like else 0
    n_leading = width - n_known * n_columns
    if not (n_known and 0 < n_leading <= _MAX_LEADING):
        n_leading = _count_leading(rows, n_lines)
    if header:
        return _named_layout(header[n_leading - width :], n_lines, width)
    loci = [f"locus_{number + 1}" for number in range((width - n_leading) // n_columns)]
    return _Layout(n_leading, n_lines, n_columns), loci


def _names_leading_columns(header: list[str], width: int) -> bool:
    """Whether the header names all columns, or all but the labels, and not only the loci."""
    return len(header) == width or (len(header) == width - 1 and header[0].lower()[:3] == "pop")


def _lines_per_individual(rows: list[_Row]) -> int:
    """How many lines each individual has: 1 or 2."""
    runs = [list(run) for _, run in groupby(rows, lambda row: row.start[0])]
    usual = Counter(map(len, runs)).most_common(1)[0][0]
    odd = next((run for run in runs if len(run) != usual or usual > 2), None)
    if odd is not None:
        raise ValueError(
            f"The label {listed(odd[0].start[:1])} is on {counted(len(odd), 'line')} from line "
            f"{odd[0].line:,}. Each individual needs a label of its own in the first column, and "
            "all need one line or all two. More than two alleles at a locus are not read."
        )
    labels = [run[0].start[0] for run in runs]
    if all(map(_ALLELE.fullmatch, labels)) and 2 * len(set(labels)) <= len(labels):
        raise ValueError(
            f"The first column repeats numbers such as {labels[0]}, so it holds no labels. Add a "
            "first column with a label for each individual."
        )
    return usual


def _named_layout(names: list[str], n_lines: int, width: int) -> tuple[_Layout, list[str]]:
    """The layout that fits a header of locus names."""
    if n_lines == 1 and (stems := _stems_of_pairs(names)) and 2 * len(names) >= width:
        names = stems
    n_columns = 2 if n_lines == 1 and 2 * len(names) < width else 1
    n_leading = width - len(names) * n_columns
    if not 0 < n_leading <= _MAX_LEADING:
        raise ValueError(
            f"The first line has {counted(len(names), 'name')} ({listed(names, 3)}), but the "
            f"others have {width:,} cells, which does not fit a label and those loci. If it is a "
            f"title, give {spelled('skip_rows')}."
        )
    return _Layout(n_leading, n_lines, n_columns), names


def _stems_of_pairs(names: list[str]) -> list[str] | None:
    """The loci, if each has two names: `fca8 fca8`, `fca8 fca8.1` or `fca8_a fca8_b`."""
    stems = []
    for first, second in zip(names[::2], names[1::2], strict=False):
        if second == first or (second.startswith(first) and _COPY.fullmatch(second[len(first) :])):
            stems.append(first)
        elif first[:-1] == second[:-1] and (first[-1] + second[-1]).lower() in ("12", "ab"):
            stems.append(first[:-1].rstrip("-_."))
    return stems if 2 * len(stems) == len(names) else None


def _count_leading(rows: list[_Row], n_lines: int) -> int:
    """The number of columns before the alleles, inferred from the cells alone."""
    columns = list(zip(*(row.start for row in rows), strict=True))[: rows[0].width]
    count = 1
    while count < len(columns) and not any(map(_ALLELE.fullmatch, columns[count])):
        count += 1
    if n_lines == 2:  # an individual's descriptions are the same on both its lines
        while count < len(columns) and columns[count][::2] == columns[count][1::2]:
            count += 1
    else:
        count += (rows[0].width - count) % 2
        while count < len(columns) - 1 and _come_in_blocks(columns, count):
            count += 2
    if count > _MAX_LEADING or count >= rows[0].width:
        raise ValueError(f"The cells do not show in which column the alleles start. {_NAME_THEM}")
    return count


def _come_in_blocks(columns: Sequence[Sequence[str]], at: int) -> bool:
    """Whether two columns are constant in blocks of rows, as populations and flags are."""
    first, second = (len(list(groupby(cells))) == len(set(cells)) for cells in columns[at : at + 2])
    if first != second:
        raise ValueError(
            f"Columns {at + 1} and {at + 2} may be a locus, or a population and a flag. "
            + _NAME_THEM
        )
    return first


def _alleles(row: _Row, n_leading: int) -> Array:
    cells = row.text.replace("NA", "-9").split()[n_leading:]
    try:
        return np.array(cells, np.int32)
    except (ValueError, OverflowError):
        odd = [cell for cell in cells if not _ALLELE.fullmatch(cell)]
        raise ValueError(
            f"Line {row.line:,} has {listed(odd[:1])} for an allele. Alleles are whole numbers, "
            "and -9 if they are missing."
        ) from None


def _zero_is_missing(alleles: Array) -> bool:
    """Stacks and PLINK write 0 for missing, but other programs count alleles from 0."""
    is_zero = alleles == 0
    is_paired = np.array_equal(is_zero.any(axis=2), is_zero.all(axis=2))
    return bool(is_zero.any() and is_paired and (alleles[..., 0] != alleles[..., -1]).any())


def _layout_note(layout: _Layout, is_named: bool) -> str:
    ploidy = "diploid" if layout.n_lines * layout.n_columns == 2 else "haploid"
    return (
        f"Read as {ploidy} individuals of {counted(layout.n_lines, 'line')} each, with alleles "
        f"from column {layout.n_leading + 1}."
    ) + " A first line of the loci's names overrules that." * (not is_named)
