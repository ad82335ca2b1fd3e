"""The one way from a table to encoded rows.

`learn_table` takes training rows: the user's options and the rules write a codebook, the codebook
is applied, the levels and scales are learned, and the rows are encoded. `encode_table` takes new
rows, which meet only the `Columns` that a model holds, and never a rule. Rows stay in their
partitions throughout.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns import documents
from sfumato.columns.apply import apply_to_table, split_table
from sfumato.columns.basis import with_described
from sfumato.columns.codebook import Codebook, Entry, Kind, Reason, Role
from sfumato.columns.covariates import learn_covariates
from sfumato.columns.description import COUNT_SCALES, Columns
from sfumato.columns.encoding import centring, counts
from sfumato.columns.encoding.drift import tally_cells, tally_documents
from sfumato.columns.encoding.encoder import EncodedRows, Unseen, encode_packed, encode_sparse
from sfumato.columns.encoding.packing import PackedRows, pack_rows
from sfumato.columns.encoding.table import EncodedTable, TableJoiner
from sfumato.columns.encoding.waves import codes_off_scale, new_options_in
from sfumato.columns.inference import describe_columns, infer_columns
from sfumato.columns.inputs.distances import for_distances
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each, merged, open_table
from sfumato.columns.inputs.single_cell import describable, obs_of, with_lacking_genes
from sfumato.columns.logs.matching import for_items, item_factors, like_training, with_items
from sfumato.columns.options import AS_USUAL, ColumnOptions, entries_for
from sfumato.columns.parsing.marks import MISSING_MARKS, tidy
from sfumato.columns.summary import merge_summaries
from sfumato.columns.user_codebook.in_fit import learn_as_declared
from sfumato.engines.partitions import Parts


def learn_table(table: PartitionedTable, options: ColumnOptions, keep: bool = True) -> EncodedTable:
    """Learn the columns, and encode the rows. Unless `keep`, each pass encodes them anew."""
    if table.weight_column is not None:
        options = replace(options, weight=[table.weight_column])
    options = for_distances(table, for_items(table, options))
    covariates = learn_covariates(table, options.adjust_for, options.categorical)
    encoded = learn_as_declared(table, options, partial(_learn_with_entries, table, keep))
    if covariates is None:
        return encoded
    parts = covariates.attach(encoded.parts, table, "the model")
    columns = replace(encoded.columns, covariates=covariates)
    return replace(encoded, columns=columns, parts=parts.keep() if keep else parts)


def _learn_with_entries(
    table: PartitionedTable, keep: bool, options: ColumnOptions, given: Codebook
) -> EncodedTable:
    """`given` holds the entries that the user's options and codebook stand for."""
    reasons = entries_for(given, table).reasons
    if len(weight := np.flatnonzero(reasons == Reason.ROW_WEIGHTS)) and table.weight_column is None:
        table = table.weighted_by(int(weight[0]))
    if table.sparse and np.any(reasons == Reason.DESCRIBED):
        raise ValueError(
            "basis does not apply to a sparse matrix, whose other columns cannot be described. "
            "Leave them out with ignore, or pass only the columns to cluster on."
        )
    if texts := documents.find_document_columns(table, given, options, _learn_columns):
        return _learn_documents(table, texts, given, options, keep)
    if options.center_rows is not None:
        return _learn_centred(table, given, options, keep)
    return with_described(_learn_basis(table, given, options, keep), table, given, options)


def _learn_columns(table: PartitionedTable, options: ColumnOptions) -> Columns:
    given = options.to_codebook(table)
    return with_described(_learn_basis(table, given, options, False), table, given, options).columns


def _learn_basis(
    table: PartitionedTable, given: Codebook, options: ColumnOptions, keep: bool
) -> EncodedTable:
    """Learn and encode the columns that are clustered on, as a table or as sparse counts."""
    entries = entries_for(given, table)
    has_levels = options.all_nominal or entries.have_kind(Kind.CATEGORY, Kind.ORDERED).any()
    if table.sparse and has_levels:
        raise ValueError(
            "categorical and ordinal do not apply to sparse input, whose cells are numbers. "
            "Pass a data frame or a dense array, or leave them unset."
        )
    if table.sparse and not counts.are_graded(table, options):
        factor = item_factors(table, options)
        columns, parts = _learn_sparse(table.parts, entries.reasons, options, keep, factor)
        return EncodedTable(with_items(replace(columns, names=table.names), table), table, parts)
    dense = replace(table, parts=each(table.parts, counts.as_dense)) if table.sparse else table
    columns, summary, packed, inferred = infer_columns(
        dense, given, counts.before_counting(options)
    )
    table = split_table(table, columns.codebook.multi_selects)
    if not table.sparse and counts.are_counts(columns, summary, options, table.parts):
        sparse_parts = each(table.parts, counts.as_counts, columns, columns.used)
        terms, parts = _learn_sparse(sparse_parts, columns.reasons, options, keep)
        return EncodedTable(counts.with_dense_columns(terms, columns), table, parts, None, inferred)
    if summary.has_every_row:
        parts = each(packed, _encode_packed, columns)
    else:  # the rows of weight 0 were not packed
        parts = each(table.parts, _encode, columns, columns.used, False)
    joiner = None if table.in_memory else TableJoiner.for_training(columns, summary)
    return EncodedTable(columns, table, parts.keep() if keep else parts, joiner, inferred)


def _learn_centred(
    table: PartitionedTable, given: Codebook, options: ColumnOptions, keep: bool
) -> EncodedTable:
    """Learn the answers as they were given, and then their differences from each row's mean."""
    options = centring.before_centring(options, table)
    answers = with_described(_learn_basis(table, given, options, False), table, given, options)
    centred = centring.chosen_columns(options.center_rows, answers.columns, table)
    columns = centring.learn_centring(answers.columns, centred, answers.original, options)
    parts = each(answers.original.parts, _encode, columns, columns.used, False)
    return replace(answers, columns=columns, parts=parts.keep() if keep else parts, joiner=None)


def _learn_documents(
    table: PartitionedTable, texts: list[int], given: Codebook, options: ColumnOptions, keep: bool
) -> EncodedTable:
    """Count the words in the columns `texts`, and describe the other columns."""
    others, word_counts = documents.learn_documents(table, texts, given, options, _learn_columns)
    if options.sparse_scale == "auto":  # that they are counts is known
        options = replace(options, sparse_scale="tfidf")
    assert others.documents is not None
    all_used = np.zeros(len(others.documents.words), np.int8)
    words, parts = _learn_sparse(word_counts, all_used, options, keep)
    columns = documents.with_words(others, words)
    return EncodedTable(columns, split_table(table, columns.codebook.multi_selects), parts)


def _learn_sparse(
    parts: Parts, reasons: Array, options: ColumnOptions, keep: bool, factor: Array | None = None
) -> tuple[Columns, Parts]:
    """Learn and encode sparse rows. No rule applies to them, and `reasons` are the user's."""
    parts = each(parts, counts.with_finite_entries, None)
    scale, are_shares = counts.sparse_scale(len(reasons), options, parts)
    parts = each(parts, counts.in_whole_counts) if are_shares else parts
    summary = merged(each(parts, counts.summarise_entries, scale), merge_summaries)
    reasons = counts.with_empty_left_out(reasons, summary.checked())
    columns = describe_columns(summary, reasons, replace(options, scale=scale), None, sparse=True)
    columns = replace(
        columns, shares=are_shares, factor=columns.factor if factor is None else factor
    )
    encoded = each(parts, _encode_entries, columns)
    encoded = encoded.keep() if keep else encoded
    if scale in COUNT_SCALES:  # unit length ties a row's cells together, so their moments come last
        unit = merged(each(encoded, counts.summarise_encoded), merge_summaries)
        moments = {"mean": unit.mean, "variance": np.square(unit.deviation), "extent": unit.high}
        columns = replace(columns, features=replace(columns.features, **moments))
    return columns, encoded


def encode_table(
    columns: Columns, table: PartitionedTable, owner: str, keep: bool = True
) -> EncodedTable:
    """Encode new rows for the model `owner`. Unless `keep`, each pass encodes them anew."""
    given, new_options = table, new_options_in(table, columns.codebook.multi_selects)
    table = split_table(table, columns.codebook.multi_selects)
    table = with_lacking_genes(columns, like_training(columns, table, owner), owner)
    if columns.documents:
        parts = each(documents.word_counts(columns, table, owner), _encode_words, columns)
    else:
        sources = columns.find(columns.used, table.names, table.n_columns, owner)
        parts = each(table.parts, _encode, columns, sources, True)
    if columns.covariates is not None:
        parts = columns.covariates.attach(parts, given, owner)
    return EncodedTable(columns, table, parts.keep() if keep else parts, None, new_options)


def with_blank_covariates(columns: Columns, X: Any) -> EncodedTable:
    """Encode rows that cannot carry the model's covariates, as if those were blank."""
    table = encode_table(replace(columns, covariates=None), open_table(X, whole=True), "the model")
    return replace(table, columns=columns, parts=each(table.parts, columns.covariates.blank_in))


def encode_obs(table: PartitionedTable) -> EncodedTable | None:
    """What an AnnData says of its cells, to describe clusters by. No model keeps these columns."""
    if (obs := obs_of(table)) is None:
        return None
    try:
        opened = open_table(describable(obs), table.parts.gather()[0].weights)
        columns = infer_columns(opened, Codebook(), AS_USUAL).columns
    except ValueError:  # it has no columns, or only such as IDs and constants
        return None
    roles = np.where(columns.reasons, columns.roles, Role.DESCRIBED)
    return encode_table(replace(columns, roles=roles), opened, "obs")


def learn(X: Any, options: ColumnOptions, sample_weight: Any = None) -> tuple[Columns, Matrix]:
    """`learn_table` for a caller that needs all rows in one matrix."""
    encoded = learn_table(open_table(X, sample_weight, whole=True), options)
    return encoded.columns, encoded.parts.gather()[0].matrix


def encode(
    columns: Columns, X: Any, sample_weight: Any = None, owner: str = "the model"
) -> EncodedRows:
    """`encode_table` for a caller that needs all rows in one matrix."""
    return encode_table(columns, open_table(X, sample_weight, whole=True), owner).parts.gather()[0]


def _encode(columns: Columns, sources: Array, is_new: bool, partition: Partition) -> EncodedRows:
    table, weights = partition
    if columns.sparse:
        if not isinstance(table, csr_array):
            partition = counts.as_counts(columns, sources, partition)
        elif table.shape[1] != columns.n_columns or not np.array_equal(sources, columns.used):
            partition = counts.in_described_order(columns, sources, partition)
        partition = counts.with_finite_entries(columns.names, partition)
        counted = counts.in_whole_counts(partition) if columns.shares else partition
        return _encode_entries(columns, counted)
    dense = counts.as_dense(partition).table if isinstance(table, csr_array) else table
    applied, answers = columns.apply_codebook(dense, sources), columns.uncentred
    rows, (matrix, unseen, _) = _encode_applied(columns, sources, applied, weights)
    tally = tally_cells(answers, rows, matrix) if is_new else None
    if is_new and (codes := codes_off_scale(answers, rows)):
        blanks = Codebook({c: Entry(recode=dict.fromkeys(values)) for c, values in codes.items()})
        positions = {column: int(sources[columns.used_index[column]]) for column in codes}
        applied = apply_to_table(blanks, applied, positions)
        matrix = _encode_applied(columns, sources, applied, weights)[1].matrix
        unseen = unseen | {columns.name(column): values for column, values in codes.items()}
    return EncodedRows(matrix, _unseen_to_report(unseen), tally)


def _encode_applied(
    columns: Columns, sources: Array, table: Any, weights: Array | None
) -> tuple[PackedRows, EncodedRows]:
    rows = pack_rows(table, columns.used, sources, columns.uncentred.discrete, columns.names)
    rows.weights = weights
    if columns.uncentred is columns:
        return rows, encode_packed(columns, rows)
    return rows, centring.encode_centred(columns, table, sources, rows)


def _unseen_to_report(unseen: Unseen) -> Unseen:
    """Without the marks of a missing cell."""
    reported = {
        name: [x for x in levels if tidy(str(x)) not in MISSING_MARKS]
        for name, levels in unseen.items()
    }
    return {name: levels for name, levels in reported.items() if levels}


def _encode_packed(columns: Columns, rows: PackedRows) -> EncodedRows:
    in_use = [part for part in rows.coded if not columns.reasons[part.columns].all()]
    return encode_packed(columns, replace(rows, coded=in_use))._replace(unseen={})


def _encode_words(columns: Columns, partition: Any) -> EncodedRows:
    return _encode_entries(columns, partition)._replace(tally=tally_documents(partition.table))


def _encode_entries(columns: Columns, partition: Any) -> EncodedRows:
    return EncodedRows(encode_sparse(columns, *partition), {})
