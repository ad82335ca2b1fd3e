"""What the reader knew goes into the descriptions, and they say how to read the next file."""

from dataclasses import replace

import numpy as np

from sfumato.columns.codebook import TICK_LEVELS, ColumnReading, Kind, Options, Question, Reason
from sfumato.columns.description import Columns
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.inputs.containers import Names
from sfumato.columns.parsing.kinds import declared_numbers
from sfumato.columns.parsing.marks import digits_first
from sfumato.columns.reading import Reading
from sfumato.columns.recoding import Recode
from sfumato.columns.rules.private import is_private
from sfumato.columns.rules.unseen_boxes import UNSEEN
from sfumato.columns.summary import ColumnSummary

_AS_TYPED, _NUMBER = ColumnReading("text"), ColumnReading("number")
_PRIVATE = Reason.FREE_TEXT, Reason.PERSONAL, Reason.BOOKKEEPING, Reason.CODE


def described(columns: Columns, column: int) -> ColumnReading:
    """One description in the reader's terms. No doubt about the cells of a column outside the
    basis may stop a model from scoring: it stays as it is typed, or is read if it can be."""
    if columns.reasons[column] == Reason.ROW_WEIGHTS:
        return ColumnReading("number", optional=True)
    if not columns.are_read[column]:
        return _AS_TYPED
    kind, levels = Kind(columns.kinds[column]), list[str]()
    if kind == Kind.TICK:
        levels = list(TICK_LEVELS)
    elif kind in (Kind.ORDERED, Kind.CATEGORY):
        levels = list(map(str, columns.vocabulary.levels(column)))
        levels = levels if kind == Kind.ORDERED else sorted(levels, key=digits_first)
    marks, unit = columns.missing_marks.get(column, ()), columns.units.get(column)
    recode = columns.recodes.get(column, {})
    # The file's own reading has its codes among the marks; that of a frame has them only here.
    marks = list(dict.fromkeys([*marks, *(str(v) for v, meant in recode.items() if meant is None)]))
    unticked = next((str(v) for v, meant in recode.items() if v and meant == TICK_LEVELS[0]), None)
    read = ColumnReading(kind.word, levels, declared_missing=marks, unit=unit, unticked=unticked)
    return read._replace(optional=True) if columns.reasons[column] else read


def reading_from(columns: Columns) -> Reading | None:
    """How to read a file whose rows are to be encoded by `columns`."""
    columns, file = columns.uncentred, columns.file or Reading({})
    if columns.names is None:
        return None
    texts, words = columns.documents or ((), ())
    in_file = columns.names[: columns.n_columns - len(words)]
    known = np.flatnonzero(columns.are_read[: len(in_file)]).tolist()
    by_name = {str(name): described(columns, column) for column, name in enumerate(in_file)}
    for column in known if file.columns else ():
        if other := file.columns.get(name := str(columns.names[column])):
            by_name[name] = by_name[name]._replace(kind=other.kind, levels=other.levels)
    used = {str(columns.name(column)) for column in known}
    unused = {name: other for name, other in file.columns.items() if name not in used}
    unused |= dict.fromkeys(map(str, texts), _AS_TYPED)
    options = {str(name): own for name, own in columns.options.items()}
    return file._replace(columns=by_name | unused, options=options, questions=columns.questions)


def recodes_of(reading: Reading | None, summary: ColumnSummary, names: Names) -> dict[int, Recode]:
    """What the reader made of codes and signs, so that a frame from elsewhere is read alike."""
    if reading is None or names is None:
        return {}
    recodes: dict[int, Recode] = {}
    for column, name in enumerate(map(str, names)):
        read, kind = reading.columns.get(name, _AS_TYPED), summary.kinds[column]
        if read.unticked and kind == Kind.CATEGORY:
            recodes[column] = {read.unticked: TICK_LEVELS[0], 1: TICK_LEVELS[1]}
        elif read.declared_missing and read.kind == "number" and kind == Kind.NUMBER:
            marks = declared_numbers(frozenset(read.declared_missing))
            # One within the range may be a value, if the column was changed since.
            codes = marks[(marks < summary.low[column]) | (marks > summary.high[column])]
            recodes[column] = dict.fromkeys(map(as_label, codes))
    return {column: recode for column, recode in recodes.items() if recode}


def with_reading(columns: Columns, reading: Reading | None) -> Columns:
    """Add what a frame's dtypes cannot say: ticks, text, missing marks, units, conventions."""
    if reading is None or columns.names is None:
        return columns
    reading = _without_private_levels(reading, columns)
    found = {c: reading.columns[n] for c, n in enumerate(columns.names) if n in reading.columns}
    kinds, unused = columns.kinds.copy(), columns.reasons > 0
    is_open = (kinds == Kind.CATEGORY) | np.isin(
        columns.reasons, (Reason.IGNORED, Reason.IDENTIFIER)
    )
    for column, read in found.items():
        if read.kind in ("tick", "text") and is_open[column]:
            kinds[column] = Kind[read.kind.upper()]
    used = {column: read for column, read in found.items() if not unused[column]}
    marks = {c: list(read.declared_missing) for c, read in used.items() if read.declared_missing}
    units = {column: read.unit for column, read in used.items() if read.unit}
    changes = {c: list(read.changes) for c, read in found.items() if read.changes}
    columns = replace(
        columns,
        kinds=kinds,
        missing_marks=marks,
        units=units,
        options={**_options_in_use(columns, reading), **columns.options},
        questions=[*_questions_in_use(columns, reading), *columns.questions],
        changes=changes | {c: changes.get(c, []) + own for c, own in columns.changes.items()},
    )
    # Most columns of a wide table are plain numbers, which need no closer look.
    plain = ((columns.kinds == Kind.NUMBER) & ~unused).tolist()
    alike = {
        columns.name(c)
        for c, read in found.items()
        if (plain[c] and read == _NUMBER) or _reads_alike(columns, c, read)
    }
    others = {
        name: read._replace(missing=(), notes=(), changes=())
        for name, read in reading.columns.items()
        if name not in alike
    }
    file = reading._replace(
        columns=others, source="", notes=(), row_jumps=(), options={}, questions=()
    )._replace(ids=(), described=(), kept=(), documents=())
    return replace(columns, file=file)


def _without_private_levels(reading: Reading, columns: Columns) -> Reading:
    """The reader's record goes into the model too. It may cover rows that the fit never saw."""
    read, withheld = dict(reading.columns), np.isin(columns.reasons, _PRIVATE)
    withheld[list(columns.withheld)] = True
    for column, name in enumerate(map(str, columns.names or ())):
        own = read.get(name, _AS_TYPED)
        if withheld[column] or own.kind == "category":
            kept = set(columns.vocabulary.levels(column))
            of_other_rows = bool(kept) and kept <= set(own.levels)  # else they were renamed since
            are_all = withheld[column] or of_other_rows
            gone = own.levels if are_all else filter(is_private, own.levels)
            private = set(gone) - kept
            if private:
                read[name] = own._replace(levels=[x for x in own.levels if x not in private])
    return reading._replace(columns=read)


def _options_in_use(columns: Columns, reading: Reading) -> dict[str, Options]:
    names = set(columns.names or ()) if reading.options else set()
    return {name: own for name, own in reading.options.items() if not names.isdisjoint(own.columns)}


def _questions_in_use(columns: Columns, reading: Reading) -> list[Question]:
    """Not those whose boxes the user has dropped since, or whose gaps they have filled."""
    places = {name: n for n, name in enumerate(columns.names or ())} if reading.questions else {}

    def stands(box: str) -> bool:
        if (column := places.get(box)) is None:
            return False
        had_gaps = any(change.what == UNSEEN for change in reading.columns[box].changes)
        return bool(not had_gaps or columns.reasons[column] or columns.missing_share[column])

    return [question for question in reading.questions if all(map(stands, question.boxes))]


def _reads_alike(columns: Columns, column: int, read: ColumnReading) -> bool:
    own = described(columns, column)
    return own.kind == read.kind and list(own.levels) == list(read.levels)
