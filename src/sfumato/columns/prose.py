"""Which columns hold documents to cluster on: those named, or a table's only content."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sfumato.columns.column import Reason, Role
from sfumato.columns.documents import Describe, describe_others, named_columns, names_at
from sfumato.columns.genotypes import GenotypeTable
from sfumato.columns.options import ColumnOptions, Declared
from sfumato.columns.partitions import Partition, PartitionedTable, each
from sfumato.columns.private import has_personal_name, holds_contact, n_words
from sfumato.columns.text.documents import SENTENCE_WORDS
from sfumato.engines.one_part import OnePart
from sfumato.wording import listed, spelled

_PHRASE_WORDS = 2  # enough, on average, in a column that the user chose
_CELLS_JUDGED, _CHARACTERS_JUDGED = 200, 400
_ADDRESS_WORDS = 12
_MOST_BOOKKEEPING = 64  # a table of more columns has other content
_ROWS_JUDGED = 2000


def document_columns(
    table: PartitionedTable, declared: Declared, options: ColumnOptions, describe: Describe
) -> list[int]:
    """Those that the user named, or else those that are the table's only content."""
    if table.names is None or table.sparse or isinstance(table.source, GenotypeTable):
        return []
    basis = np.flatnonzero(~declared.ignored).tolist()
    named = [column for column in named_columns(table) if not declared.ignored[column]]
    if options.basis is None and named:
        return named
    if table.n_columns > _MOST_BOOKKEEPING and options.basis is None:
        return []
    could = [column for column in basis[:_MOST_BOOKKEEPING] if not declared.kept[column]]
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
    return found if found and _are_only_content(table, found, declared, options, describe) else []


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
    declared: Declared,
    options: ColumnOptions,
    describe: Describe,
) -> bool:
    def n_others(rows: PartitionedTable) -> int:
        roles = describe_others(rows, texts, declared, options, describe).roles
        return int(np.sum(roles == Role.DESCRIBED) - np.sum(declared.reasons == Reason.DESCRIBED))

    # A few rows settle it for a survey with a comment. They may not show that a number is an ID.
    head = replace(table, parts=OnePart(Partition(_head(table), None)))
    return n_others(head) <= 2 and n_others(table) <= 0
