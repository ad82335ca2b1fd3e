"""`reading_of`: how a table was read, or how a model would have the next one read."""

from collections.abc import Collection, Hashable
from typing import Any

from sfumato.columns.description import Columns
from sfumato.columns.reading import Reading, attached_reading
from sfumato.columns.rereading import reading_from


def reading_of(holder: Any) -> Reading | None:
    r"""The decisions that were taken in reading a file.

    Parameters
    ----------
    holder : DataFrame or fitted estimator
        A table from `read_table` or `read_partitions`, also after most operations of pandas. Of
        an estimator, the result says how `like=` reads a file for it.

    Returns
    -------
    reading : Reading or None
        `summary()` gives the decisions on the whole file in one line, and `all_notes()` a
        sentence for each that a reader of the result should know of. `columns[name]` has a
        column's `kind`, `levels`, `unit`, the `missing` marks that were found, and `notes`.
        None for a matrix, for a frame from elsewhere, and for a model of unnamed columns.

    Examples
    --------
    >>> import io, sfumato
    >>> from sfumato.files.reading import reading_of
    >>> file = io.BytesIO(b"age;spend\n30-44;1,5\n18-29;?\n45+;2,25\n")
    >>> reading = reading_of(sfumato.read_table(file))
    >>> reading.columns["age"].levels
    ['18-29', '30-44', '45+']
    >>> reading.all_notes()
    ["Read as missing: '?'."]
    """
    if isinstance(columns := getattr(holder, "columns_", None), Columns):
        return reading_from(columns)
    return holder if isinstance(holder, Reading) else attached_reading(holder)


def notes_of(table: Any, left_out: Collection[Hashable] = ()) -> list[str]:
    """The notes on how `table` was read, but for the columns `left_out`; none for a matrix."""
    if (reading := reading_of(table)) is None:
        return []
    used = {name: column for name, column in reading.columns.items() if name not in left_out}
    return reading._replace(columns=used).all_notes()
