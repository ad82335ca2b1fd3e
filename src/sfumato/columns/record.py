"""The columns as a model file has them."""

from sfumato.arrays import Record, require
from sfumato.blocks.features import Features
from sfumato.columns.description import Columns
from sfumato.columns.vocabulary import Vocabulary

_BY_COLUMN = "names", "kinds", "reasons", "missing_share", "centre", "factor"
_OF_TABLE = "scale", "sparse", "single_precision", "float32_input"
_BY_FEATURE = "starts", "nominal", "extent", "mean", "variance", "origin", "presence"


def record_columns(columns: Columns) -> Record:
    return {name: getattr(columns, name) for name in _BY_COLUMN + _OF_TABLE} | {
        "vocabulary": {"starts": columns.vocabulary.starts, "labels": columns.vocabulary.labels},
        "features": {name: getattr(columns.features, name) for name in _BY_FEATURE},
    }


def restore_columns(record: Record) -> Columns:
    parts: Record = {"vocabulary": Vocabulary(**record["vocabulary"])}
    parts["features"] = Features(**record["features"])
    columns = Columns(**record | parts)
    columns.check()
    require(not (columns.sparse and columns.discrete[columns.used].any()), "sparse columns")
    return columns
