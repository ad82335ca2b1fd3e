"""Text columns that are clustered by their words, which replace them after the other columns."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.columns.codebook import Codebook, Reason, Role, attached_codebook
from sfumato.columns.description import Columns, Documents
from sfumato.columns.inputs.containers import SENTENCE_WORDS, are_texts, joined_texts
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each
from sfumato.columns.lexicon import pattern_of_names
from sfumato.columns.lexicon import words as known_words
from sfumato.columns.options import ColumnOptions, entries_for
from sfumato.columns.parsing.contacts import holds_contact
from sfumato.columns.parsing.lists import is_list
from sfumato.columns.parsing.words import count_words, learn_words
from sfumato.columns.rules.identifiers import parts_of
from sfumato.columns.rules.private import has_personal_name, n_words
from sfumato.engines.partitions import OnePart, Parts
from sfumato.wording import listed, spelled

# Describes the columns of a table that has no documents.
Describe = Callable[[PartitionedTable, ColumnOptions], Columns]

_MIN_AUTHORS = 12  # fewer values are categories, such as "staff", rather than people

_PHRASE_WORDS = 2  # minimum mean length of the documents in a column that `basis` names
_CELLS_SAMPLED, _CHARACTERS_SAMPLED = 200, 400
_ADDRESS_WORDS = 12  # a longer text is not just contact details
_MAX_COLUMNS = 64  # a wider table is assumed to hold more than documents and metadata
_ROWS_SAMPLED = 2000


def named_columns(table: PartitionedTable) -> list[int]:
    if are_texts(table.source):
        return [0]
    named = getattr(attached_codebook(table.source), "documents", ())
    return [column for column, name in enumerate(table.names or ()) if name in named]


def names_at(table: PartitionedTable, columns: Sequence[int]) -> list[Hashable]:
    return [(table.names or ())[column] for column in columns]


def describe_others(
    table: PartitionedTable,
    texts: list[int],
    given: Codebook,
    options: ColumnOptions,
    describe: Describe,
) -> Columns:
    """Describe the other columns. Zeros stand in for the documents, as the basis."""
    kept = names_at(table, [*texts, *np.flatnonzero(_are_kept(given, table)).tolist()])
    options = replace(options, basis=names_at(table, texts), keep=kept, scale=None)
    return describe(replace(table, parts=each(table.parts, _with_zeros, texts)), options)


def _are_kept(given: Codebook, table: PartitionedTable) -> Array:
    return entries_for(given, table).array_of(lambda entry: entry.keep_column)


def _with_zeros(texts: list[int], partition: Any) -> Partition:
    frame = partition.table.copy(deep=False)
    for column in texts:
        frame.isetitem(column, np.zeros(len(frame)))
    return partition._replace(table=frame)


def learn_documents(
    table: PartitionedTable,
    texts: list[int],
    given: Codebook,
    options: ColumnOptions,
    describe: Describe,
) -> tuple[Columns, Parts]:
    """The other columns, with `documents` set, and each partition's word counts."""
    if options.center_rows is not None:
        raise ValueError(f"{spelled('center_rows')} applies to ratings, not to documents.")
    names = names_at(table, texts)
    if table.in_memory:
        whole = table.parts.gather()[0]
        rows = whole.counted().table
    else:
        whole, rows = None, table.sample()[0]
    authors = _authors(rows)
    # Author columns become IDs, which keeps people's names out of the model and the report.
    reasons = entries_for(given, table).reasons
    may_change = ~_are_kept(given, table) & np.isin(reasons, (Reason.USED, Reason.DESCRIBED))
    ids = {*np.flatnonzero(reasons == Reason.IDENTIFIER).tolist()}
    ids |= {column for column in authors if may_change[column] and column not in texts}
    options = replace(options, ids=names_at(table, sorted(ids)) or None)
    others = describe_others(table, texts, given, options, describe)
    words, counts = learn_words(joined_texts(rows, texts), list(authors.values()))
    if not words:
        raise ValueError(
            f"The documents in {listed(names)} share no word, besides such as 'the', so there is "
            "nothing to cluster them on. It takes more documents, or longer ones."
        )
    if whole is not None and whole.table is rows:
        parts: Parts = OnePart(whole._replace(table=counts))
    else:
        parts = each(table.parts, _to_counts, texts, words, 0).keep()
    return replace(others, documents=Documents(names, words)), parts


@cache
def _author_name() -> re.Pattern[str]:
    """Such as "user" or "user name"."""
    people, parts = known_words("private.authors"), known_words("private.author_fields")
    longer = (f"{person} {part}" for person in people for part in parts)
    return pattern_of_names([*people, *longer])


def _authors(rows: pd.DataFrame) -> dict[int, Array]:
    """By column such as `user_id`, in which people have several rows: each row's author code."""
    authors = {}
    for column, (name, cells) in enumerate(rows.items()):
        if any(map(_author_name().fullmatch, parts_of(name))):
            codes, people = pd.factorize(cells)
            if _MIN_AUTHORS <= len(people) < len(cells):
                authors[column] = np.where(codes < 0, len(people) + np.arange(len(codes)), codes)
    return authors


def with_words(others: Columns, words: Columns) -> Columns:
    """`others` without the columns of documents, followed by the described `words`."""
    assert others.documents is not None
    others_kept = np.flatnonzero(others.reasons != Reason.USED)
    picks = np.append(others_kept, others.n_columns + np.arange(words.n_columns))
    names = list(map(others.name, others_kept.tolist()))
    taken = set(names)
    names += [f"{word} (word)" if word in taken else word for word in others.documents.words]
    word_fields = "features", "scale", "sparse", "single_precision", "float32_input"
    texts, entries = others.documents.columns, others.codebook.entries
    codebook = replace(others.codebook, entries={n: entries[n] for n in entries if n not in texts})
    columns = others.picked(picks, names, beside=words)
    return replace(columns, codebook=codebook, **{key: getattr(words, key) for key in word_fields})


def word_counts(columns: Columns, table: PartitionedTable, owner: str) -> Parts:
    """Each partition's documents as sparse rows of the described columns."""
    assert columns.documents is not None
    words = columns.documents.words
    texts = find_documents(columns.documents, table, owner)
    return each(table.parts, _to_counts, texts, words, columns.n_columns - len(words))


def find_documents(documents: Documents, table: PartitionedTable, owner: str) -> list[int]:
    """The document columns of new rows: by training name, as declared, or the only column."""
    names = [] if table.sparse else table.names or []
    if set(documents.columns) <= set(names):
        return list(map(names.index, documents.columns))
    if named := named_columns(table) or ([0] if len(names) == 1 == len(documents.columns) else []):
        return named
    raise ValueError(
        f"{owner} was fitted on the documents in {listed(documents.columns)}, which this table "
        f"lacks. Give its documents that name, or say which they are with {spelled('text')}."
    )


def _to_counts(texts: list[int], words: Sequence[str], n_before: int, partition: Any) -> Partition:
    counts = count_words(joined_texts(partition.table, texts), words)
    entries = counts.data, counts.indices + n_before, counts.indptr
    return partition._replace(table=csr_array(entries, (partition.n_rows, n_before + len(words))))


def count_of(columns: Columns, table: PartitionedTable, row: pd.DataFrame, column: int) -> int:
    """How often the word at position `column` of the model's columns occurs in `row`."""
    assert columns.documents is not None
    texts = joined_texts(row, find_documents(columns.documents, table, ""))
    return int(count_words(texts, [columns.documents.words[column - columns.n_columns]]).sum())


def find_document_columns(
    table: PartitionedTable, given: Codebook, options: ColumnOptions, describe: Describe
) -> list[int]:
    """The document columns: those that the user named, or else the table's only content."""
    if table.names is None or table.sparse or isinstance(table.source, GenotypeTable):
        return []
    used = entries_for(given, table).reasons == Reason.USED
    basis = np.flatnonzero(used).tolist()
    named = [column for column in named_columns(table) if used[column]]
    if options.basis is None and named:
        return named
    if table.n_columns > _MAX_COLUMNS and options.basis is None:
        return []
    kept = _are_kept(given, table)
    candidates = [column for column in basis[:_MAX_COLUMNS] if not kept[column]]
    if options.basis is not None:
        if len(_filter_documents(table, candidates, _PHRASE_WORDS, named)) == len(basis):
            return basis
        if named:
            raise ValueError(
                f"Documents ({listed(names_at(table, named))}) cannot be clustered together with "
                f"other columns. Leave {spelled('basis')} unset, and the others are described."
            )
        return []
    texts = _filter_documents(table, candidates, SENTENCE_WORDS)
    return texts if texts and _are_only_content(table, texts, given, options, describe) else []


def _filter_documents(
    table: PartitionedTable, among: list[int], min_words: int, known: Sequence[int] = ()
) -> list[int]:
    if isinstance(dtypes := getattr(table.source, "dtypes", None), pd.Series):  # reads no row
        among = [column for column in among if column in known or _may_be_text(dtypes.iloc[column])]
    head = _sample_rows(table) if among else pd.DataFrame()
    return [
        column
        for column in among
        if len(head)
        and (
            column in known
            or _holds_documents(head.columns[column], head.iloc[:, column], min_words)
        )
    ]


def _may_be_text(dtype: Any) -> bool:
    if isinstance(dtype, pd.CategoricalDtype) and 1 < len(dtype.categories) <= _CELLS_SAMPLED:
        labels = "".join(map(str, dtype.categories))
        return " " in labels or not labels.isascii()
    return dtype.kind in "OU"


def _holds_documents(name: Hashable, cells: pd.Series, min_words: int) -> bool:
    """Whether the cells are free text, rather than categories, names or addresses."""
    if cells.dtype.kind not in "OU" or has_personal_name(name):
        return False
    present = cells.dropna()
    sampled = present.iloc[:: len(present) // _CELLS_SAMPLED + 1].tolist()
    texts = [cell for cell in sampled if isinstance(cell, str) and cell.strip()]
    if len(distinct := set(texts)) < 3 or 3 * len(distinct) < len(texts):
        return False
    if all(map(is_list, texts)):
        return False
    lengths = {text: n_words(text[:_CHARACTERS_SAMPLED]) for text in distinct}
    n_addresses = sum(holds_contact(text) for text, n in lengths.items() if n < _ADDRESS_WORDS)
    n_unspaced = sum(text.isascii() and " " not in text.strip() for text in distinct)  # as a UUID
    is_prose = 2 * max(n_addresses, n_unspaced) < len(distinct)
    return is_prose and bool(np.mean(list(lengths.values())) >= min_words)


def _sample_rows(table: PartitionedTable) -> pd.DataFrame:
    for index in range(len(table.parts)):
        if (head := each(table.parts.select([index]), _spaced_rows).gather()[0]) is not None:
            return head
    return pd.DataFrame()


def _spaced_rows(partition: Any) -> pd.DataFrame:
    return partition.table.iloc[:: partition.n_rows // _ROWS_SAMPLED + 1]


def _are_only_content(
    table: PartitionedTable,
    texts: list[int],
    given: Codebook,
    options: ColumnOptions,
    describe: Describe,
) -> bool:
    def n_others(rows: PartitionedTable) -> int:
        roles = describe_others(rows, texts, given, options, describe).roles
        return int(np.sum(roles == Role.DESCRIBED)) - len(given.names_with(Reason.DESCRIBED))

    # A sample quickly rules out a survey with a comment. Allow 2 columns: it may miss numeric IDs.
    head = replace(table, parts=OnePart(Partition(_sample_rows(table), None)))
    return n_others(head) <= 2 and n_others(table) <= 0
