"""`codebook`: every guess about a table's columns, as a frame that the user can edit."""

from typing import Any

import numpy as np
import pandas as pd

from sfumato.columns.codebook import Kind, Reason
from sfumato.columns.description import Columns
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.options import DEFAULT_METHOD, ColumnOptions
from sfumato.columns.pipeline import learn_table
from sfumato.columns.user_codebook.declarations import Declaration, to_frame
from sfumato.columns.user_codebook.guesses import Guess, model_guesses, table_guesses
from sfumato.engines.threads import running

_MOST_COUNTED_COLUMNS = 2000  # in a wider table, only the columns of labels list their answers
_MOST_NUMBERS, _MOST_UNUSED_ANSWERS = 12, 50  # more are not listed
_PRIVATE = Reason.FREE_TEXT, Reason.PERSONAL


def codebook(table: Any) -> pd.DataFrame:
    r"""Every guess about a table's columns and answers, with its reason.

    Edit it, and pass it as `codebook=` to `read_table` or to a clusterer. Unedited, it changes no
    result, and what it leaves out or blank is guessed.

    Parameters
    ----------
    table : DataFrame or fitted estimator
        A table is read as the default method would read it. Its codebook lists rare answers, so it
        is as private as the table. That of a model has no counts, and no label that was withheld.

    Returns
    -------
    codebook : DataFrame
        A line for each `column`, with its `kind`, its `role`, the `question` that joins it to
        others, and the `label` to show. Under it is a line for each `answer`, with its `label`
        (answers with one label are merged), its `order` in a scale, and whether it is `missing`.
        `rows` and `why` are for the reader.

    Examples
    --------
    >>> import io, sfumato
    >>> data = b"pet,age\nCat,3\nKitten,1\nDog,4\nDog,3\n"
    >>> book = sfumato.codebook(sfumato.read_table(io.BytesIO(data)))
    >>> book.loc[book["answer"] == "Kitten", "label"] = "Cat"
    >>> sfumato.read_table(io.BytesIO(data), codebook=book)["pet"].tolist()
    ['Cat', 'Cat', 'Dog', 'Dog']
    """
    if isinstance(columns := getattr(table, "columns_", None), Columns):
        return _as_frame(model_guesses(columns, columns.codebook, {}), columns)
    if hasattr(type(table), "fit"):
        raise ValueError(f"This {type(table).__name__} has not been fitted to a table's columns.")
    with running():
        options = ColumnOptions(**DEFAULT_METHOD)
        return codebook_of_encoded(learn_table(open_table(table), options, keep=False))


def codebook_of_encoded(table: EncodedTable) -> pd.DataFrame:
    columns = table.columns.uncentred
    is_narrow = table.original.n_columns <= _MOST_COUNTED_COLUMNS
    counted = np.flatnonzero((columns.discrete | is_narrow)[: table.original.n_columns]).tolist()
    return _as_frame(table_guesses(table, set(map(columns.name, counted))), columns)


def _as_frame(guesses: dict[Any, Guess], columns: Columns) -> pd.DataFrame:
    lines = {name: _with_few_answers(guess) for name, guess in guesses.items()}
    for name, options in columns.codebook.multi_selects.items():
        # A box follows the line of the column that it comes from, unless its own says otherwise.
        for box in options.columns if name in lines else ():
            shared = [
                x for x in ("role", "question") if getattr(lines[box], x) == getattr(lines[name], x)
            ]
            lines[box] = lines[box]._replace(answers={}, **dict.fromkeys(shared))
    return to_frame(lines)


def _with_few_answers(guess: Guess) -> Declaration:
    """Measurements and free text list only the answers that are missing or relabelled."""
    entry, lines = guess.entry, guess.lines
    most = float("inf")
    if lines.kind in (Kind.DATE.word, Kind.TEXT.word) or entry.reason in _PRIVATE:
        most = 0
    elif entry.kind == Kind.NUMBER:
        most = _MOST_NUMBERS
    elif entry.reason not in (Reason.USED, Reason.DESCRIBED) and entry.kind != Kind.ORDERED:
        most = _MOST_UNUSED_ANSWERS
    if sum(not answer.missing for answer in lines.answers.values()) <= most:
        return lines
    answers = {text: line for text, line in lines.answers.items() if line.missing or line.label}
    return lines._replace(answers=answers)
