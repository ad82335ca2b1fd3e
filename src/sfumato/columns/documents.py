"""A table with columns of documents. Their words take their place, after the other columns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.columns.column import Documents, Reason
from sfumato.columns.description import Columns
from sfumato.columns.naming import parts_of, phrases
from sfumato.columns.options import ColumnOptions, Declared
from sfumato.columns.partitions import Partition, PartitionedTable, each
from sfumato.columns.reading import attached_reading
from sfumato.columns.subsets import picked_levels
from sfumato.columns.text.documents import are_texts, joined_texts
from sfumato.columns.text.words import count_words, learn_words
from sfumato.engines.one_part import OnePart
from sfumato.engines.partitions import Parts
from sfumato.wording import listed, spelled

# Describes the columns of a table that has no documents.
Describe = Callable[[PartitionedTable, ColumnOptions], Columns]

_OF_EACH = "kinds", "roles", "reasons", "missing_share", "centre", "factor"
_OF_SOME = "recodes", "missing_marks", "units", "withheld", "bounds", "changes"
_AUTHOR = phrases(
    r"(.*\b)?(account|author|client|commenter|customer|employee|handle|interviewee|member"
    r"|participant|patient|person|poster|resp|respondent|reviewer|sender|speaker|student|user"
    r"|writer|e mail)( (id|name|number|address))?",
    r"from|(screen|profile|display|nick|first|last|full|sur) name|(posted|written) by",
)
_LEAST_AUTHORS = 12  # fewer are kinds of author, and the words of one kind are no secret


def named_columns(table: PartitionedTable) -> list[int]:
    if are_texts(table.source):
        return [0]
    named = getattr(attached_reading(table.source), "documents", ())
    return [column for column, name in enumerate(table.names or ()) if name in named]


def names_at(table: PartitionedTable, columns: Sequence[int]) -> list[Hashable]:
    return [(table.names or ())[column] for column in columns]


def describe_others(
    table: PartitionedTable,
    texts: list[int],
    declared: Declared,
    options: ColumnOptions,
    describe: Describe,
) -> Columns:
    """The table as it would be described beside a basis, for which zeros stand in."""
    kept = names_at(table, [*texts, *np.flatnonzero(declared.kept).tolist()])
    options = replace(options, basis=names_at(table, texts), keep=kept, scale=None)
    return describe(replace(table, parts=each(table.parts, _with_zeros, texts)), options)


def _with_zeros(texts: list[int], partition: Any) -> Partition:
    frame = partition.table.copy(deep=False)
    for column in texts:
        frame.isetitem(column, np.zeros(len(frame)))
    return partition._replace(table=frame)


def learn_documents(
    table: PartitionedTable,
    texts: list[int],
    declared: Declared,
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
    # Described, the people's names would be in the model and the report.
    is_open = ~declared.kept & np.isin(declared.reasons, (Reason.USED, Reason.DESCRIBED))
    ids = {*np.flatnonzero(declared.reasons == Reason.IDENTIFIER).tolist()}
    ids |= {column for column in authors if is_open[column] and column not in texts}
    options = replace(options, ids=names_at(table, sorted(ids)) or None)
    others = describe_others(table, texts, declared, options, describe)
    words, counts = learn_words(joined_texts(rows, texts), list(authors.values()))
    if not words:
        raise ValueError(
            f"The documents in {listed(names)} share no word, besides such as 'the', so there is "
            "nothing to cluster them on. It takes more documents, or longer ones."
        )
    if whole is not None and whole.table is rows:
        parts: Parts = OnePart(whole._replace(table=counts))
    else:
        parts = each(table.parts, _counted, texts, words, 0).keep()
    return replace(others, documents=Documents(names, words)), parts


def _authors(rows: pd.DataFrame) -> dict[int, Array]:
    """Columns such as `user_id`, where one person has several rows, with the people numbered."""
    authors = {}
    for column, (name, cells) in enumerate(rows.items()):
        if any(map(_AUTHOR.fullmatch, parts_of(name))):
            codes, people = pd.factorize(cells)
            if _LEAST_AUTHORS <= len(people) < len(cells):
                authors[column] = np.where(codes < 0, len(people) + np.arange(len(codes)), codes)
    return authors


def with_words(others: Columns, words: Columns) -> Columns:
    """`others` without the columns of documents, followed by the described `words`."""
    assert others.documents is not None
    stay = np.flatnonzero(others.reasons != Reason.USED)
    picks = np.append(stay, others.n_columns + np.arange(words.n_columns))
    fields: dict[str, Any] = {
        key: np.append(getattr(others, key), getattr(words, key))[picks] for key in _OF_EACH
    }
    places = dict(zip(stay.tolist(), range(len(stay)), strict=True))
    for key in _OF_SOME:
        fields[key] = {places[c]: own for c, own in getattr(others, key).items() if c in places}
    names = list(map(others.name, stay.tolist()))
    taken, ranges = set(names), np.zeros((2, len(picks)))
    names += [f"{word} (word)" if word in taken else word for word in others.documents.words]
    if others.ranges is not None:
        ranges[:, : len(stay)] = others.ranges[:, stay]
    of_words = "features", "scale", "sparse", "single_precision", "float32_input"
    fields |= {key: getattr(words, key) for key in of_words}
    vocabulary = picked_levels([others.vocabulary, words.vocabulary], picks)
    return replace(others, names=names, vocabulary=vocabulary, ranges=ranges, **fields)


def word_counts(columns: Columns, table: PartitionedTable, owner: str) -> Parts:
    """Each partition's documents as sparse rows of the described columns."""
    assert columns.documents is not None
    words = columns.documents.words
    texts = find_documents(columns.documents, table, owner)
    return each(table.parts, _counted, texts, words, columns.n_columns - len(words))


def find_documents(documents: Documents, table: PartitionedTable, owner: str) -> list[int]:
    """Where new rows have them: under the same names, or else as the user or their looks say."""
    names = [] if table.sparse else table.names or []
    if set(documents.columns) <= set(names):
        return list(map(names.index, documents.columns))
    if named := named_columns(table) or ([0] if len(names) == 1 == len(documents.columns) else []):
        return named
    raise ValueError(
        f"{owner} was fitted on the documents in {listed(documents.columns)}, which this table "
        f"lacks. Give its documents that name, or say which they are with {spelled('text')}."
    )


def _counted(texts: list[int], words: Sequence[str], n_before: int, partition: Any) -> Partition:
    counts = count_words(joined_texts(partition.table, texts), words)
    entries = counts.data, counts.indices + n_before, counts.indptr
    return partition._replace(table=csr_array(entries, (partition.n_rows, n_before + len(words))))


def count_of(columns: Columns, table: PartitionedTable, row: pd.DataFrame, column: int) -> int:
    """How often one row of the table has the word that is this described column."""
    assert columns.documents is not None
    texts = joined_texts(row, find_documents(columns.documents, table, ""))
    return int(count_words(texts, [columns.documents.words[column - columns.n_columns]]).sum())
