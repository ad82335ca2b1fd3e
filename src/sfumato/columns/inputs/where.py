"""Row filters for `--where`, such as `region=North`."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.apply import array_of, holds
from sfumato.columns.codebook import TICK_LEVELS, Codebook, Kind, attached_codebook
from sfumato.columns.counting import ValueCounts
from sfumato.columns.description import Columns
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.encoding.vocabulary import loosely, yes_or_no
from sfumato.columns.inputs.genotypes import column_at
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each, merged, open_table
from sfumato.columns.inputs.single_cell import obs_of
from sfumato.engines.partitions import Parts
from sfumato.wording import listed

_SHOWN_VALUES = 12


class _Condition(NamedTuple):
    question: str  # as the user knows it; a multi-select has a column for each answer
    answer: str
    is_excluded: bool
    column: int
    value: Any  # as the cells hold it; None is a blank


@dataclass(frozen=True)
class Selection:
    """Which rows of a table were chosen."""

    conditions: list[_Condition]
    unfiltered: Parts
    n_rows: int  # chosen or not

    @property
    def text(self) -> str:
        """Such as "region is North or South and wave is not 1"."""
        return " and ".join(
            f"{question} is {'not ' * is_excluded}{' or '.join(c.answer or 'blank' for c in group)}"
            for (question, is_excluded), group in _grouped(self.conditions).items()
        )

    def noted_in(self, columns: Columns) -> Columns:
        """`columns`, with `chosen_by` set to the columns that the conditions test."""
        answers = columns.before_centring and self.noted_in(columns.before_centring)
        chosen_by = tuple(dict.fromkeys(condition.question for condition in self.conditions))
        return replace(columns, chosen_by=chosen_by, before_centring=answers)

    def stream(self, names: Sequence[Hashable]) -> Iterator[tuple[Array, pd.DataFrame]]:
        """For each partition that has rows: which are chosen, and all rows' cells in `names`."""
        parts = each(self.unfiltered, _mask_and_cells, self.conditions, list(names))
        return filter(None, parts.stream())

    def positions_of(self, chosen: Array | slice) -> Array:
        """Where these of the chosen rows stand in the whole table."""
        return np.flatnonzero(np.concatenate([mask for mask, _ in self.stream(())]))[chosen]


def chosen_rows(table: PartitionedTable, where: Sequence[str]) -> PartitionedTable:
    """The rows that have one of the values asked for in each column, and none that is excluded."""
    if not where:
        return table
    if (obs := obs_of(table)) is not None:
        return _chosen_cells(table, obs, where)
    if table.names is None or table.sparse:
        raise ValueError("--where applies to tables, not to a matrix.")
    names, codebook = list(map(str, table.names)), attached_codebook(table.source) or Codebook()
    conditions = [_condition(text, names, codebook) for text in where]
    n_rows, n_chosen, *n_matches = merged(each(table.parts, _count_matches, conditions), sum)
    for condition, n_cells in zip(conditions, n_matches, strict=True):
        if not n_cells and not (condition.is_excluded and condition.value is None):
            counts = merged(each(table.parts, _count_values, condition.column), ValueCounts.merged)
            commonest = counts.values[np.argsort(-counts.counts, kind="stable")]
            raise _no_such_value(condition, list(map(as_label, commonest)))
    selection = Selection(conditions, table.parts, int(n_rows))
    if not n_chosen:
        raise ValueError(f"--where chooses no row: there is none in which {selection.text}.")
    return replace(table, parts=each(table.parts, _filter_rows, conditions), selection=selection)


def _chosen_cells(
    table: PartitionedTable, obs: pd.DataFrame, where: Sequence[str]
) -> PartitionedTable:
    if not obs.shape[1]:
        raise ValueError("--where tests the columns of obs, but these cells have none.")
    selection = chosen_rows(open_table(obs), where).selection
    parts = each(table.parts, _take_rows, selection.positions_of(slice(None)))
    return replace(table, parts=parts, selection=selection)


def _condition(text: str, names: list[str], codebook: Codebook) -> _Condition:
    signs = list(re.finditer("!?=", text))
    if not signs or not text[: signs[0].start()].strip() or text[signs[0].start() - 1] in "<>":
        raise ValueError(f"--where is {text!r}; write it as COLUMN=VALUE or COLUMN!=VALUE.")
    # The name of a column may hold an equals sign too.
    sign = next((match for match in signs if text[: match.start()].strip() in names), signs[0])
    question, answer = text[: sign.start()].strip(), text[sign.end() :].strip()
    matched = match_columns([question], names, "--where", codebook)
    options = [name for name in matched if loosely(name) == loosely(f"{answer} ({question})")]
    if options:
        return _Condition(
            question, answer, sign[0] == "!=", names.index(options[0]), TICK_LEVELS[1]
        )
    if len(matched) > 1:
        raise ValueError(
            f"--where {text!r} may mean any of the columns {listed(matched, _SHOWN_VALUES)}. Name "
            "one, or give one of the question's options as the value."
        )
    value = _as_cell(answer, matched[0], codebook)
    return _Condition(matched[0], answer, sign[0] == "!=", names.index(matched[0]), value)


def _as_cell(answer: str, name: str, codebook: Codebook) -> Any:
    """The value that `read_table` would parse this text to, in the column `name`."""
    if not answer or (entry := codebook.entries.get(name)) is None:
        return answer or None
    if entry.kind == Kind.TICK and (is_ticked := yes_or_no(answer)) is not None:
        return TICK_LEVELS[is_ticked]
    if entry.kind == Kind.NUMBER:
        number = answer.removesuffix(entry.unit or "").removeprefix(entry.unit or "").strip()
        is_grouped = codebook.file.decimal != "," and re.fullmatch(
            r"-?\d{1,3}(,\d{3})+(\.\d*)?", number
        )
        return number.replace(",", "" if is_grouped else ".")
    if entry.kind == Kind.DATE:
        is_day_first = codebook.file.date_order == "dmy" and not re.match(r"\d{4}", answer)
        day = pd.to_datetime(answer, errors="coerce", dayfirst=is_day_first)
        return answer if pd.isna(day) else day.date()
    return answer


def _cells(partition: Partition, column: int) -> pd.Series:
    """The column, with timestamps truncated to dates."""
    cells = column_at(partition.table, column)
    return cells.dt.date if cells.dtype.kind == "M" else cells


def _matches(condition: _Condition, partition: Partition) -> Array:
    return holds(_cells(partition, condition.column), [condition.value])


def _grouped(conditions: list[_Condition]) -> dict[tuple[str, bool], list[_Condition]]:
    groups: dict[tuple[str, bool], list[_Condition]] = {}
    for condition in conditions:
        groups.setdefault((condition.question, condition.is_excluded), []).append(condition)
    return groups


def _row_mask(conditions: list[_Condition], partition: Partition) -> Array:
    mask = np.ones(partition.n_rows, bool)
    for (_, is_excluded), group in _grouped(conditions).items():
        mask &= np.any([_matches(one, partition) for one in group], axis=0) != is_excluded
    return mask


def _count_matches(conditions: list[_Condition], partition: Partition) -> Array:
    masks = _row_mask(conditions, partition), *(_matches(one, partition) for one in conditions)
    return np.array([partition.n_rows, *map(np.count_nonzero, masks)])


def _filter_rows(conditions: list[_Condition], partition: Partition) -> Partition | None:
    rows = np.flatnonzero(_row_mask(conditions, partition))
    return _take_rows(rows, partition) if len(rows) else None


def _take_rows(rows: Array, partition: Partition) -> Partition:
    weights = partition.weights
    return Partition(partition.take(rows), None if weights is None else weights[rows])


def _mask_and_cells(
    conditions: list[_Condition], names: list[Hashable], partition: Any
) -> tuple[Array, pd.DataFrame]:
    return _row_mask(conditions, partition), partition.table[names]


def _count_values(column: int, partition: Partition) -> ValueCounts:
    return ValueCounts.of_cells(array_of(_cells(partition, column)))


def _no_such_value(condition: _Condition, values: list[Any]) -> ValueError:
    answer = repr(condition.answer) if condition.answer else "a blank"
    hint = f"Its values are {listed(values, _SHOWN_VALUES)}." if values else "It is empty."
    return ValueError(f"--where finds no row with {answer} in {condition.question!r}. {hint}")
