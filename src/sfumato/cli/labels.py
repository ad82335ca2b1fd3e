"""`sfumato fit --known`: rows whose source is given, by a column or a file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sfumato.analysis.naming import name_clusters
from sfumato.cli.arguments import ColumnArguments, FitArguments
from sfumato.cli.proportions import read_order
from sfumato.columns.encoded import EncodedTable

_UNKNOWN = "-"  # as in ADMIXTURE's .pop files


def without_known(columns: ColumnArguments, settings: FitArguments, many: bool) -> ColumnArguments:
    """The column of labels is no evidence on the rows that it labels."""
    if settings.known is None:
        return columns
    if settings.method != "admixture":
        raise ValueError("--known holds rows to their sources in --method admixture.")
    if many:
        raise ValueError("--known needs one number of sources, or none; give -k so.")
    if Path(settings.known).expanduser().is_file():
        return columns
    return replace(columns, ignore=[*(columns.ignore or ()), settings.known])


def fit_with_known(model: Any, table: EncodedTable, known: str | None) -> None:
    """The labels become the names of their sources."""
    if known is None:
        model.fit(table)
        return
    try:
        labels = read_order(known, table).astype(object)
    except ValueError as error:
        raise ValueError(str(error).replace("--order-by", "--known")) from None
    model.fit(table, known=labels.mask(labels == _UNKNOWN))
    name_clusters(model, dict(enumerate(map(str, model.known_labels_))))
