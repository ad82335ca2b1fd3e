"""The one way in. Training rows are parsed, summarised, described and encoded; new rows are
encoded by the descriptions that a model holds. Rows stay in their partitions throughout."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns import documents
from sfumato.columns.basis import AS_USUAL, with_described
from sfumato.columns.codebook import Reason, Role
from sfumato.columns.description import Columns
from sfumato.columns.documents import document_columns
from sfumato.columns.encoding import centring, counts
from sfumato.columns.encoding.drift import tally_cells, tally_documents
from sfumato.columns.encoding.encoder import EncodedRows, encode_parsed, encode_sparse
from sfumato.columns.encoding.packing import ParsedRows, parse
from sfumato.columns.encoding.table import EncodedTable, TableJoiner
from sfumato.columns.inference import describe_columns, infer_columns
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each, merged, open_table
from sfumato.columns.inputs.single_cell import describable, obs_of, with_lacking_genes
from sfumato.columns.options import ColumnOptions, Declared
from sfumato.columns.reading import attached_reading
from sfumato.columns.rereading import with_reading
from sfumato.columns.row_rules import split_table
from sfumato.columns.rules.private import is_private
from sfumato.columns.rules.roles import screen
from sfumato.columns.summary import merge_summaries
from sfumato.engines.partitions import Parts


def learn_table(table: PartitionedTable, options: ColumnOptions, keep: bool = True) -> EncodedTable:
    """Describe each column, and encode the rows. Unless `keep`, each pass encodes them anew."""
    if table.weight_column is not None:
        options = replace(options, weight=[table.weight_column])
    declared = options.resolve(table.names, table.n_columns, attached_reading(table.source))
    if declared.weight is not None and table.weight_column is None:
        table = table.weighted_by(declared.weight)
    if table.sparse and np.any(declared.reasons == Reason.DESCRIBED):
        raise ValueError(
            "basis does not apply to a sparse matrix, whose other columns cannot be described. "
            "Leave them out with ignore, or pass only the columns to cluster on."
        )
    if texts := document_columns(table, declared, options, _describe_cells):
        return _learn_words(table, texts, declared, options, keep)
    options, is_centred = centring.before_centring(options, table), options.center_rows is not None
    basis = _learn_basis(table, declared, options, keep and not is_centred)
    encoded = with_described(basis, table, declared)
    if not is_centred:
        return encoded
    centred = centring.chosen_columns(options.center_rows, encoded.columns, table)
    columns = centring.learn_centring(encoded.columns, centred, encoded.original, options)
    parts = each(encoded.original.parts, _encode, columns, columns.used, False)
    return EncodedTable(columns, encoded.original, parts.keep() if keep else parts)


def _describe_cells(table: PartitionedTable, options: ColumnOptions) -> Columns:
    declared = options.resolve(table.names, table.n_columns, attached_reading(table.source))
    return with_described(_learn_basis(table, declared, options, False), table, declared).columns


def _learn_words(
    table: PartitionedTable,
    texts: list[int],
    declared: Declared,
    options: ColumnOptions,
    keep: bool,
) -> EncodedTable:
    others, entries = documents.learn_documents(table, texts, declared, options, _describe_cells)
    if options.sparse_scale == "auto":  # that they are counts is known
        options = replace(options, sparse_scale="tfidf")
    assert others.documents is not None
    nothing = ColumnOptions().resolve(None, len(others.documents.words))
    words, parts = _learn_sparse(entries, nothing, options, keep)
    columns = documents.with_words(others, words)
    return EncodedTable(columns, split_table(table, columns.options), parts)


def _learn_basis(
    table: PartitionedTable, declared: Declared, options: ColumnOptions, keep: bool
) -> EncodedTable:
    if table.sparse and not counts.are_graded(table, declared, options):
        columns, parts = _learn_sparse(table.parts, declared, options, keep)
        return EncodedTable(replace(columns, names=table.names), table, parts)
    dense = replace(table, parts=each(table.parts, counts.as_dense)) if table.sparse else table
    columns, summary, parsed = infer_columns(dense, declared, counts.before_counting(options))
    table = split_table(table, columns.options)
    reading = attached_reading(table.source)
    if not table.sparse and counts.are_counts(columns, summary, options, table.parts):
        entries = each(table.parts, counts.as_counts, columns, columns.used)
        terms, parts = _learn_sparse(entries, counts.as_numbers(declared), options, keep)
        columns = counts.with_dense_columns(terms, columns)
        return EncodedTable(with_reading(columns, reading), table, parts)
    columns = with_reading(columns, reading)
    if summary.has_every_row:
        parts = each(parsed, _encode_parsed, columns)
    else:
        parts = each(table.parts, _encode, columns, columns.used, False)
    joiner = None if table.in_memory else TableJoiner.for_training(columns, summary)
    return EncodedTable(columns, table, parts.keep() if keep else parts, joiner)


def encode_table(
    columns: Columns, table: PartitionedTable, owner: str, keep: bool = True
) -> EncodedTable:
    """Encode new rows for the model `owner`. Unless `keep`, each pass encodes them anew."""
    table = with_lacking_genes(columns, split_table(table, columns.options), owner)
    if columns.documents:
        parts = each(documents.word_counts(columns, table, owner), _encode_words, columns)
    else:
        sources = columns.find(columns.used, table.names, table.n_columns, owner)
        parts = each(table.parts, _encode, columns, sources, True)
    return EncodedTable(columns, table, parts.keep() if keep else parts)


def encode_obs(table: PartitionedTable) -> EncodedTable | None:
    """What an AnnData says of its cells, to describe clusters by. No model keeps these columns."""
    if (obs := obs_of(table)) is None:
        return None
    try:
        own = open_table(describable(obs), table.parts.gather()[0].weights)
        columns = infer_columns(own, AS_USUAL.resolve(own.names, own.n_columns), AS_USUAL)[0]
    except ValueError:  # it has no columns, or only such as IDs and constants
        return None
    roles = np.where(columns.reasons, columns.roles, Role.DESCRIBED)
    return encode_table(replace(columns, roles=roles), own, "obs")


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
    meant, answers = columns.recoded(dense, sources), columns.uncentred
    rows = parse(meant, columns.used, sources, answers.discrete, columns.names)
    rows.weights = weights
    if answers is columns:
        matrix, unseen, _ = encode_parsed(columns, rows)
    else:
        matrix, unseen, _ = centring.encode_centred(columns, meant, sources, rows)
    # Typed text is new in every file, and is no news.
    for name in unseen.keys() & map(columns.name, columns.withheld):
        if levels := [level for level in unseen.pop(name) if not is_private(level)]:
            unseen[name] = levels
    return EncodedRows(matrix, unseen, tally_cells(answers, rows, matrix) if is_new else None)


def _encode_parsed(columns: Columns, rows: ParsedRows) -> EncodedRows:
    in_use = [part for part in rows.coded if not columns.reasons[part.columns].all()]
    return encode_parsed(columns, replace(rows, coded=in_use))._replace(unseen={})


def _encode_words(columns: Columns, partition: Any) -> EncodedRows:
    return _encode_entries(columns, partition)._replace(tally=tally_documents(partition.table))


def _encode_entries(columns: Columns, partition: Any) -> EncodedRows:
    return EncodedRows(encode_sparse(columns, *partition), {})


def _learn_sparse(
    parts: Parts, declared: Declared, options: ColumnOptions, keep: bool
) -> tuple[Columns, Parts]:
    parts = each(parts, counts.with_finite_entries, None)
    scale, are_shares = counts.sparse_scale(declared, options, parts)
    parts = each(parts, counts.in_whole_counts) if are_shares else parts
    summary = merged(each(parts, counts.summarise_entries, scale), merge_summaries)
    reasons = screen(summary.checked(), declared, None, options, sparse=True)
    columns = describe_columns(summary, reasons, replace(options, scale=scale), None, sparse=True)
    columns = replace(columns, shares=are_shares)
    encoded = each(parts, _encode_entries, columns)
    encoded = encoded.keep() if keep else encoded
    if scale == "tfidf":  # unit length ties a row's cells together, so their moments come last
        unit = merged(each(encoded, counts.summarise_encoded), merge_summaries)
        moments = {"mean": unit.mean, "variance": np.square(unit.deviation), "extent": unit.high}
        columns = replace(columns, features=replace(columns.features, **moments))
    return columns, encoded
