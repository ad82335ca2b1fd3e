"""The columns outside the basis, which are described but not clustered on.

The basis is judged alone, so that they cannot touch the fit. They are judged in the whole table,
as the default method would, and the two descriptions are then joined.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import Reason, Role
from sfumato.columns.description import Columns
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inference import infer_columns
from sfumato.columns.inputs.partitions import PartitionedTable
from sfumato.columns.options import ColumnOptions, Declared
from sfumato.columns.reading import attached_reading
from sfumato.columns.rereading import with_reading
from sfumato.columns.row_rules import split_table
from sfumato.columns.subsets import picked_features, picked_levels

AS_USUAL = ColumnOptions(screen=True, scale="standard")
# A questionnaire's columns help to tell each other's missing codes and ticks. Genes do not.
_MOST_NEIGHBOURS = 1000
_OF_EACH = "kinds", "roles", "reasons", "missing_share", "centre", "factor"
_OF_SOME = "recodes", "missing_marks", "units", "withheld", "bounds", "changes"


def with_described(
    basis: EncodedTable, table: PartitionedTable, declared: Declared
) -> EncodedTable:
    """`basis`, which was learned from `table` as `declared`, and knows the other columns too."""
    are_others = declared.reasons == Reason.DESCRIBED
    if not are_others.any():
        return basis
    whole = _judged_as_usual(table, declared, are_others)
    others = set(basis.columns.with_role(Role.DESCRIBED))
    options = {
        name: own
        for name, own in whole.options.items()
        if name in others and name not in basis.columns.options
    }
    others.update(*(own.columns for own in options.values()))
    original = split_table(basis.original, options)
    columns = _joined(basis.columns, whole, original.names, others)
    columns = replace(columns, options=columns.options | options)
    return replace(basis, columns=columns, original=original)


def _judged_as_usual(table: PartitionedTable, declared: Declared, are_others: Array) -> Columns:
    reasons, in_basis = np.where(are_others, 0, declared.reasons).astype(np.int8), ~declared.ignored
    if in_basis.sum() > _MOST_NEIGHBOURS:
        reasons[in_basis] = Reason.IGNORED
        reasons[np.argmax(in_basis)] = Reason.USED
    # One basis column is always there, in case that none of the others can be used.
    kept = declared.kept.copy()
    kept[np.argmax(in_basis)] = True
    whole = infer_columns(table, replace(declared, reasons=reasons, kept=kept), AS_USUAL)[0]
    return with_reading(whole, attached_reading(table.source))


def _joined(basis: Columns, whole: Columns, names: list[Any] | None, others: set[Any]) -> Columns:
    """The columns with these `names`: the `others` as `whole` has them, the rest as `basis` has."""
    keys = range(basis.n_columns) if names is None else names
    places = {name: place for place, name in enumerate(basis.names or keys)}
    for place, name in enumerate(whole.names or keys, basis.n_columns):
        if name in others:
            places[name] = place
    picks = np.array([places[name] for name in keys])
    fields: dict[str, Any] = {
        key: np.append(getattr(basis, key), getattr(whole, key))[picks] for key in _OF_EACH
    }
    described = (picks >= basis.n_columns) & (fields["reasons"] == Reason.USED)
    fields["roles"][described], fields["reasons"][described] = Role.DESCRIBED, Reason.DESCRIBED
    columns = dict(zip(picks.tolist(), range(len(picks)), strict=True))
    for key in _OF_SOME:
        later = {basis.n_columns + place: own for place, own in getattr(whole, key).items()}
        both = getattr(basis, key) | later
        fields[key] = {columns[place]: own for place, own in both.items() if place in columns}
    if described.any():
        in_whole = whole.used_index[picks[described] - basis.n_columns]
        fields["described_features"] = picked_features([whole.features], in_whole)
    ranges: Any = (
        np.zeros((2, basis.n_columns)) if basis.ranges is None else basis.ranges,
        whole.ranges,
    )
    questions = [q for q in whole.questions if others >= set(q.boxes) and q not in basis.questions]
    if basis.file and whole.file:
        read = {name: own for name, own in basis.file.columns.items() if name not in others}
        read |= {name: own for name, own in whole.file.columns.items() if name in others}
        fields["file"] = basis.file._replace(columns=read)
    return replace(
        basis,
        names=names,
        vocabulary=picked_levels([basis.vocabulary, whole.vocabulary], picks),
        ranges=np.hstack(ranges)[:, picks],
        questions=[*basis.questions, *questions],
        **fields,
    )
