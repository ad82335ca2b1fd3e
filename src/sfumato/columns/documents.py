"""A table with columns of documents. Their words take their place, after the other columns.

Which columns hold documents to cluster on: those named, or a table's only content.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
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
from sfumato.columns.options import ColumnOptions, entries_for
from sfumato.columns.parsing.words import count_words, learn_words
from sfumato.columns.rules.identifiers import parts_of, phrases
from sfumato.columns.rules.private import has_personal_name, holds_contact, n_words
from sfumato.engines.partitions import OnePart, Parts
from sfumato.wording import listed, spelled

# Describes the columns of a table that has no documents.
Describe = Callable[[PartitionedTable, ColumnOptions], Columns]

_AUTHOR = phrases(
    r"(.*\b)?(account|author|client|commenter|customer|employee|handle|interviewee|member"
    r"|participant|patient|person|poster|resp|respondent|reviewer|sender|speaker|student|user"
    r"|writer|e mail)( (id|name|number|address))?",
    r"from|(screen|profile|display|nick|first|last|full|sur) name|(posted|written) by",
)
_LEAST_AUTHORS = 12  # fewer are kinds of author, and the words of one kind are no secret

_PHRASE_WORDS = 2  # enough, on average, in a column that the user chose
_CELLS_JUDGED, _CHARACTERS_JUDGED = 200, 400
_ADDRESS_WORDS = 12
_MOST_BOOKKEEPING = 64  # a table of more columns has other content
_ROWS_JUDGED = 2000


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
    """The table as it would be described beside a basis, for which zeros stand in."""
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
    # Described, the people's names would be in the model and the report.
    reasons = entries_for(given, table).reasons
    is_open = ~_are_kept(given, table) & np.isin(reasons, (Reason.USED, Reason.DESCRIBED))
    ids = {*np.flatnonzero(reasons == Reason.IDENTIFIER).tolist()}
    ids |= {column for column in authors if is_open[column] and column not in texts}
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
    names = list(map(others.name, stay.tolist()))
    taken = set(names)
    names += [f"{word} (word)" if word in taken else word for word in others.documents.words]
    of_words = "features", "scale", "sparse", "single_precision", "float32_input"
    texts, entries = others.documents.columns, others.codebook.entries
    codebook = replace(others.codebook, entries={n: entries[n] for n in entries if n not in texts})
    columns = others.picked(picks, names, beside=words)
    return replace(columns, codebook=codebook, **{key: getattr(words, key) for key in of_words})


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


def find_document_columns(
    table: PartitionedTable, given: Codebook, options: ColumnOptions, describe: Describe
) -> list[int]:
    """Those that the user named, or else those that are the table's only content."""
    if table.names is None or table.sparse or isinstance(table.source, GenotypeTable):
        return []
    used = entries_for(given, table).reasons == Reason.USED
    basis = np.flatnonzero(used).tolist()
    named = [column for column in named_columns(table) if used[column]]
    if options.basis is None and named:
        return named
    if table.n_columns > _MOST_BOOKKEEPING and options.basis is None:
        return []
    kept = _are_kept(given, table)
    could = [column for column in basis[:_MOST_BOOKKEEPING] if not kept[column]]
    if options.basis is not None:
        if len(_with_documents(table, could, _PHRASE_WORDS, named)) == len(basis):
            return basis
        if named:
            raise ValueError(
                f"Documents ({listed(names_at(table, named))}) cannot be clustered together with "
                f"other columns. Leave {spelled('basis')} unset, and the others are described."
            )
        return []
    found = _with_documents(table, could, SENTENCE_WORDS)
    return found if found and _are_only_content(table, found, given, options, describe) else []


def _with_documents(
    table: PartitionedTable, among: list[int], least_words: int, known: Sequence[int] = ()
) -> list[int]:
    if isinstance(dtypes := getattr(table.source, "dtypes", None), pd.Series):  # reads no row
        among = [column for column in among if column in known or _may_be_text(dtypes.iloc[column])]
    head = _head(table) if among else pd.DataFrame()
    return [
        column
        for column in among
        if len(head)
        and (
            column in known
            or _holds_documents(head.columns[column], head.iloc[:, column], least_words)
        )
    ]


def _may_be_text(dtype: Any) -> bool:
    if isinstance(dtype, pd.CategoricalDtype) and 1 < len(dtype.categories) <= _CELLS_JUDGED:
        labels = "".join(map(str, dtype.categories))
        return " " in labels or not labels.isascii()
    return dtype.kind in "OU"


def _holds_documents(name: Hashable, cells: pd.Series, least_words: int) -> bool:
    """Whether the cells were typed, and are no offered answers, names or addresses."""
    if cells.dtype.kind not in "OU" or has_personal_name(name):
        return False
    present = cells.dropna()
    some = present.iloc[:: len(present) // _CELLS_JUDGED + 1].tolist()
    texts = [cell for cell in some if isinstance(cell, str) and cell.strip()]
    if len(distinct := set(texts)) < 3 or 3 * len(distinct) < len(texts):
        return False
    lengths = {text: n_words(text[:_CHARACTERS_JUDGED]) for text in distinct}
    n_addresses = sum(holds_contact(text) for text, n in lengths.items() if n < _ADDRESS_WORDS)
    n_unspaced = sum(text.isascii() and " " not in text.strip() for text in distinct)  # as a UUID
    is_prose = 2 * max(n_addresses, n_unspaced) < len(distinct)
    return is_prose and bool(np.mean(list(lengths.values())) >= least_words)


def _head(table: PartitionedTable) -> pd.DataFrame:
    for index in range(len(table.parts)):
        if (head := each(table.parts.select([index]), _some_rows).gather()[0]) is not None:
            return head
    return pd.DataFrame()


def _some_rows(partition: Any) -> pd.DataFrame:
    return partition.table.iloc[:: partition.n_rows // _ROWS_JUDGED + 1]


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

    # A few rows settle it for a survey with a comment. They may not show that a number is an ID.
    head = replace(table, parts=OnePart(Partition(_head(table), None)))
    return n_others(head) <= 2 and n_others(table) <= 0
