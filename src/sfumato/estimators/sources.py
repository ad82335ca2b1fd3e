"""From what the user passed to rows on the engine that suits it."""

from importlib import import_module
from typing import Any

import numpy as np

from sfumato.columns.description import Columns
from sfumato.columns.inputs import is_lazy
from sfumato.columns.intake import encode, learn
from sfumato.columns.options import Options
from sfumato.engines.data import Data, LocalData
from sfumato.estimators.on_device import card_for, on_card
from sfumato.estimators.warnings import UnseenLevelsWarning, warn

_LARGE_MAPPED_BYTES = 2**28


def is_partitioned(X: Any) -> bool:
    """Whether `X` is read a piece at a time: a Dask collection, or a large memory-mapped array."""
    return is_lazy(X) or (isinstance(X, np.memmap) and X.nbytes > _LARGE_MAPPED_BYTES)


def _engine_for(X: Any, device: str) -> Any:
    """The module that takes `X` in place of the thread engine, if any. Loaded only when used."""
    if is_lazy(X) or (device == "cpu" and is_partitioned(X)):
        return import_module("sfumato.estimators.partitioned")
    return None


def training_rows(
    X: Any, options: Options, sample_weight: Any, device: str
) -> tuple[Columns, Data]:
    if engine := _engine_for(X, device):
        return engine.training_rows(X, options, sample_weight, device)
    card = card_for(X, device)
    schema, matrix = learn(X, options, sample_weight)
    return schema, on_card(LocalData.of(matrix), card, keep=True)


def schema_of(X: Any, options: Options, sample_weight: Any) -> Columns:
    """How each column of a table that is not on a device would be read."""
    if is_partitioned(X):
        return _engine_for(X, "cpu").schema_of(X, options, sample_weight)
    return learn(X, options, sample_weight)[0]


def new_rows(schema: Columns, X: Any, sample_weight: Any, device: str, owner: str) -> Data:
    if engine := _engine_for(X, device):
        data, unseen = engine.new_rows(schema, X, sample_weight, device, owner)
    else:
        card = card_for(X, device)
        matrix, unseen = encode(schema, X, sample_weight, owner)
        data = on_card(LocalData.of(matrix), card, keep=False)
    if unseen:
        warn(UnseenLevelsWarning(unseen))
    return data
