"""What a later wave may have that training had not: reworded answers, and codes off a scale."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.apply import array_of
from sfumato.columns.codebook import TICKED, Codebook, Kind, MultiSelect, Role, positions_by_name
from sfumato.columns.counting import ValueCounts, count_values
from sfumato.columns.description import Columns
from sfumato.columns.encoding.encoder import WITHHELD
from sfumato.columns.encoding.packing import PackedRows, as_label
from sfumato.columns.inputs.genotypes import column_at
from sfumato.columns.inputs.partitions import PartitionedTable
from sfumato.columns.parsing.contacts import holds_contact
from sfumato.columns.parsing.lists import VECTOR
from sfumato.columns.parsing.marks import MISSING_MARKS, is_non_answer, spelling_key
from sfumato.columns.parsing.ticks import options_in
from sfumato.columns.summary import ColumnSummary
from sfumato.columns.user_codebook.relabelling import relabelled
from sfumato.wording import listed

_LEAST_SHARE, _LEAST_ROWS = 0.02, 5  # of new wording that is common
_ALPHA = 0.01  # an answer has vanished if its absence is less probable
_HIGHEST_POINT, _MOST_CODES = 11, 10
_FAR_COUNT = 50


def are_ratings(summary: ColumnSummary) -> Array:
    """The columns of a few whole numbers, which start at 0 or 1 or lie evenly around 0."""
    low, high = summary.low, summary.high
    starts_as_a_scale = (low == 0) | (low == 1) | (low == -high)
    return summary.few_whole_numbers & starts_as_a_scale & (low < high) & (high <= _HIGHEST_POINT)


def codes_off_scale(columns: Columns, rows: PackedRows) -> dict[int, list[Any]]:
    """By position, the values of new rows that lie far off a rating's scale, such as 99 or -9."""
    if columns.is_rating is None or columns.ranges is None or not columns.is_rating.any():
        return {}
    low, high = columns.ranges
    # What starts at 0 or has few points may be a count, of which a later one can be much larger.
    is_scale = (low != 0) & (high - low >= 3)
    above = np.where(is_scale, high + np.maximum(high - low, 4), _FAR_COUNT)
    limits = [np.where(low < 0, -above, -1), above]
    below, above = np.where(columns.is_rating, limits, [[-np.inf], [np.inf]])
    suspects = np.zeros(columns.n_columns, bool)
    for part in rows.measured:
        suspects[part.columns] = (part.low <= below[part.columns]) | (
            part.high >= above[part.columns]
        )
    for coded in rows.coded:
        if coded.slots.dtype != object:
            owners = coded.slot_columns
            suspects[owners[(coded.slots <= below[owners]) | (coded.slots >= above[owners])]] = True
    if not suspects.any():
        return {}
    counts, found = count_values(suspects, rows), {}
    for column in np.flatnonzero(suspects).tolist():
        values = counts.of_column(column).values.astype(float)
        codes = values[(values <= below[column]) | (values >= above[column])]
        if 0 < len(codes) <= _MOST_CODES:  # more are measurements in another unit
            found[column] = list(map(as_label, codes))
    return found


def with_new_options(
    codebook: Codebook, options: MultiSelect, cells: Any, repeats: Array | None = None
) -> Codebook:
    """Note on a multi-select's first box the common options of `cells` that it has no box for."""
    if options.separator == VECTOR:
        return codebook
    texts = [*options.labels, *options.missing, *MISSING_MARKS]
    known = {
        spelling_key(x) for text in texts for x in (text, *options_in(text, options.separator))
    }
    counts = ValueCounts.of_cells(relabelled(cells, options.relabel, options.separator), repeats)
    n_rows, shares = len(cells) if repeats is None else repeats.sum(), Counter[str]()
    for cell, n_cells in counts.items():
        for option in options_in(cell, options.separator):
            if spelling_key(option) not in known:
                shares[option] += n_cells / n_rows  # type: ignore[assignment]
    common = {option: share for option, share in shares.items() if share >= _LEAST_SHARE}
    return codebook.with_fields(options.columns[:1], new_options=common) if common else codebook


def new_options_in(table: PartitionedTable, multi_selects: Mapping[Any, MultiSelect]) -> Codebook:
    """`with_new_options` for the multi-selects that a frame still has as lists."""
    codebook = Codebook()
    if names := [name for name in multi_selects if name in (table.names or ())]:
        rows, _ = table.sample()
        for name in names:
            codebook = with_new_options(codebook, multi_selects[name], rows[name])
    return codebook


def reworded_columns(
    columns: Columns, table: PartitionedTable, codebook: Codebook, unseen: Mapping[Any, Any]
) -> dict[Hashable, str]:
    """A message for each basis column with common new wording beside an answer that has vanished.

    `codebook` is that of the new rows, and `unseen` has the columns in which they hold new levels.
    """
    splits = columns.codebook.multi_selects.items()
    lists = {name: x for name, x in splits if codebook.entry(x.columns[0]).new_options}
    choices = [c for c in _in_basis(columns, list(unseen)) if columns.discrete[c]]
    if columns.sparse or not (choices or lists):
        return {}
    rows, _ = table.sample()
    sources = columns.find(columns.used, table.names, table.n_columns, "the model")
    rows = columns.apply_codebook(rows, sources)

    def counts_of(column: int) -> ValueCounts:
        cells = column_at(rows, int(sources[columns.used_index[column]]))
        return ValueCounts.of_cells(array_of(cells))

    found = {}
    for column in choices:
        counts = counts_of(column)
        places = columns.vocabulary.find(np.full(len(counts.values), column), counts.values)
        new = {x: n / counts.total for x, n in counts.take(places < 0).items()}
        found[columns.name(column)] = new, list(_vanished(columns, column, counts))
    for name, options in lists.items():
        labels: dict[Any, str] = dict(zip(options.columns, options.labels, strict=False))
        boxes = _in_basis(columns, list(labels))
        gone = [
            labels[columns.name(c)] for c in boxes if TICKED in _vanished(columns, c, counts_of(c))
        ]
        found[name] = dict(codebook.entry(options.columns[0]).new_options), gone
    least = max(_LEAST_SHARE, _LEAST_ROWS / len(rows))
    messages = {}
    for name, (new, gone) in found.items():
        worded = [x for x in new if new[x] >= least and _is_wording(x)]
        if worded and gone:
            messages[name] = (
                f"has the new wording {listed(worded)}, and no row has {listed(gone)}. Map it in a "
                "codebook, by giving the new answer the earlier one as its label"
            )
    return messages


def _in_basis(columns: Columns, names: list[Any]) -> list[int]:
    positions = positions_by_name(names, columns.names).tolist()
    return [
        c for c in positions if c >= 0 and columns.roles[c] == Role.BASIS and not columns.reasons[c]
    ]


def _is_wording(label: Any) -> bool:
    """Whether a label may be an earlier answer in other words."""
    return isinstance(label, str) and not (
        label.strip() in MISSING_MARKS or is_non_answer(label) or holds_contact(label)
    )


def _vanished(columns: Columns, column: int, counts: ValueCounts) -> Iterator[Any]:
    """The levels that no row has, though some should by their shares in training."""
    levels = columns.vocabulary.levels(column)
    shares = np.full(len(levels), 1 / len(levels))  # a model keeps none of a scale
    if columns.kinds[column] != Kind.ORDERED:
        shares = columns.features.mean[columns.features.starts[columns.used_index[column]] :]
    present = set(columns.vocabulary.find(np.full(len(counts.values), column), counts.values))
    for place, level in enumerate(levels):
        if (
            place not in present
            and level != WITHHELD
            and (1 - shares[place]) ** counts.total < _ALPHA
        ):
            yield level
