"""The columns outside the basis, which are described but not clustered on.

The basis is inferred alone, so that the other columns cannot affect the fit. Those are inferred
from the whole table, with the default method's options, and the two results are joined.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sfumato.columns.apply import split_table
from sfumato.columns.codebook import Codebook, MultiSelect, Reason, Role
from sfumato.columns.description import Columns
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inference import Inference, infer_columns
from sfumato.columns.inputs.partitions import PartitionedTable
from sfumato.columns.options import AS_USUAL, ColumnOptions, entries_for
from sfumato.columns.subsets import picked_features

# Survey columns help to detect each other's missing codes and ticks. Thousands of genes do not.
_MAX_CONTEXT_COLUMNS = 1000


def with_described(
    basis: EncodedTable, table: PartitionedTable, given: Codebook, options: ColumnOptions
) -> EncodedTable:
    """Add the described columns to `basis`, which was learned from `table` with `given`."""
    if not (others := set(basis.columns.with_role(Role.DESCRIBED))):
        return basis
    inference = _infer_whole_table(table, given, replace(AS_USUAL, categorical=options.categorical))
    whole = inference.columns
    split_already = basis.columns.codebook.multi_selects
    multi_selects = {
        name: split
        for name, split in whole.codebook.multi_selects.items()
        if name in others and name not in split_already
    }
    others.update(*(split.columns for split in multi_selects.values()))
    original = split_table(basis.original, multi_selects)
    codebook = _join_codebooks(basis.columns.codebook, whole.codebook, others, multi_selects)
    columns = _join_columns(basis.columns, whole, original.names, others)
    inferred = _join_codebooks(basis.inferred, inference.codebook, others, multi_selects)
    columns = replace(columns, codebook=codebook)
    return replace(basis, columns=columns, original=original, inferred=inferred)


def _infer_whole_table(
    table: PartitionedTable, given: Codebook, options: ColumnOptions
) -> Inference:
    """The columns as the default method would learn them if the described ones were used too."""
    in_basis = np.flatnonzero(entries_for(given, table).reasons == Reason.USED).tolist()
    first, *remaining = in_basis if table.names is None else map(table.names.__getitem__, in_basis)
    codebook = given.with_fields(given.names_with(Reason.DESCRIBED), reason=Reason.USED)
    if len(in_basis) > _MAX_CONTEXT_COLUMNS:
        codebook = codebook.with_fields(remaining, reason=Reason.IGNORED)
    # One basis column always stays, in case none of the others can be used.
    codebook = codebook.with_fields([first], keep_column=True)
    return infer_columns(table, codebook, options)


def _join_codebooks(
    basis: Codebook, whole: Codebook, others: set[Any], multi_selects: dict[Any, MultiSelect]
) -> Codebook:
    """What `whole` says of the `others`, and what `basis` says of the rest."""
    entries = {name: entry for name, entry in basis.entries.items() if name not in others}
    entries |= {name: entry for name, entry in whole.entries.items() if name in others}
    rules = list(basis.skip_rules or ())
    rules += [r for r in whole.skip_rules or () if others >= set(r.boxes) and r not in rules]
    file = whole.file if basis.file.format is None else basis.file
    return Codebook(entries, {**basis.multi_selects, **multi_selects}, rules, file=file)


def _join_columns(
    basis: Columns, whole: Columns, names: list[Any] | None, others: set[Any]
) -> Columns:
    """The columns with these `names`: the `others` as `whole` has them, the rest as `basis` has."""
    keys = range(basis.n_columns) if names is None else names
    places = {name: place for place, name in enumerate(basis.names or keys)}
    for place, name in enumerate(whole.names or keys, basis.n_columns):
        if name in others:
            places[name] = place
    picks = np.array([places[name] for name in keys])
    columns = basis.picked(picks, names, beside=whole)
    described = (picks >= basis.n_columns) & (columns.reasons == Reason.USED)
    columns.roles[described], columns.reasons[described] = Role.DESCRIBED, Reason.DESCRIBED
    if not described.any():
        return columns
    in_whole = whole.used_index[picks[described] - basis.n_columns]
    return replace(columns, described_features=picked_features([whole.features], in_whole))
