"""`aggregate`: a row for each customer, patient or user, from a log."""

import os
from typing import Any

from sfumato.files.logs import aggregate_table, plan_for
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.partitioned import read_any
from sfumato.files.reading import codebook_of
from sfumato.wording import spelled


def aggregate(
    table: Any,
    per: str | None = None,
    items: str | None = None,
    amount: str | None = None,
    date: str | None = None,
    as_of: Any = None,
    *,
    like: Any = None,
) -> Any:
    """Turn a log of purchases, diagnoses or clicks into a row for each ID, in the IDs' order.

    Each row has a `frequency`, with `date` a `recency`, with `amount` a `total`, and the columns
    that are constant within every ID. Lines with a blank ID or date are skipped, and a repeated
    line counts again. `sfumato.files.reading.reading_of(rows).all_notes()` says what was done.

    Parameters
    ----------
    table : DataFrame, Dask DataFrame or path
        The log. A path is a file, or a folder or pattern of Parquet or CSV files.
    per : str, default=None
        The column of the customer's, patient's or user's ID. It is needed, unless `like` is given.
    items : str, default=None
        The column of the product, diagnosis or page. The rows are then clustered by their items,
        and only described by the other columns.
    amount : str, default=None
        A column of money or quantities, which is added up in place of counting lines. A negative
        amount is a return: it is subtracted, and counts in neither recency nor frequency.
    date : str, default=None
        The column of dates. `recency` is the days from an ID's last line to `as_of`, and
        `frequency` its number of days with a line. Without dates, it is the number of lines.
    as_of : date, or text such as "2026-03-31", default=None
        The last day that counts. None takes the log's last day.
    like : fitted estimator, or an earlier result, default=None
        Take its columns, and a window of as many days, which ends at `as_of`. Use it for a log that
        is to be scored. One of a very different span is refused unless `as_of` is given.

    Returns
    -------
    rows : DataFrame or ItemTable of shape (n_ids, n_columns)
        With `items`, an `ItemTable`, which every estimator takes. It has the sparse `matrix` of
        counts or amounts, the items' names in `columns`, the IDs in `index`, the other columns in
        the frame `summary`, and `to_frame()`.

    Examples
    --------
    >>> import pandas as pd, sfumato
    >>> log = pd.DataFrame({"who": ["Bo", "Al", "Bo"], "paid": [4, 10, 5]})
    >>> log["day"] = ["2026-03-01", "2026-03-02", "2026-03-08"]
    >>> sfumato.aggregate(log, per="who", amount="paid", date="day")
      who  recency  frequency  total
    0  Al      6.0          1   10.0
    1  Bo      0.0          2    9.0
    """
    earlier = codebook_of(like)
    if like is not None and not (earlier and earlier.file.aggregation):
        raise ValueError("like must be a result of aggregate, or a model that was fitted on one.")
    plan = plan_for(earlier, as_of, per=per, items=items, amount=amount, date=date)
    if plan is None:
        raise ValueError(f"Name the column of customers, patients or users in {spelled('per')}.")
    if isinstance(table, str | os.PathLike):
        return read_any(table, ReadOptions(like=earlier, log=plan), distribute=False)
    return aggregate_table(table, plan, earlier.file if earlier else None)
