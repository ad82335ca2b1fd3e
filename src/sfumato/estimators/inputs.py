"""From what the user passed to rows on the engine that suits it.

Encoded rows on a card. PyTorch is loaded only once a card is found.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from sfumato.columns.codebook import Role
from sfumato.columns.description import Columns
from sfumato.columns.encoding.centring import on_another_scale
from sfumato.columns.encoding.table import Batch, EncodedTable
from sfumato.columns.inputs.containers import is_lazy
from sfumato.columns.inputs.partitions import ShuffledData, open_table
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import encode, encode_table, learn_table
from sfumato.engines import devices
from sfumato.engines.data import Data, LocalData, Statistics
from sfumato.estimators.warnings import ChangedColumnsWarning, UnseenLevelsWarning, warn
from sfumato.wording import listed

_OTHER_SCALE = (
    "center_rows takes one mean over all its columns, but {} seem to be on another scale than the "
    "rest. Name only columns that share a scale."
)
_ARRAY_OUT_OF_ORDER = (
    "Dask gives the rows of X in another order at each computation, so results cannot be joined "
    "back to them. Pass the frame that X came from, or X.persist()."
)


def training_rows(
    X: Any, options: ColumnOptions, sample_weight: Any, device: str
) -> tuple[EncodedTable, Data]:
    """An `EncodedTable` has its columns described already, so `options` do not apply to it."""
    card = _card_for(X, device)
    if not _is_encoded(X, sample_weight):
        X = learn_table(open_table(X, sample_weight, whole=card is not None), options)
    if odd := on_another_scale(X.columns):
        warn(UserWarning(_OTHER_SCALE.format(listed(odd))))
    return X, on_card(_rows_of(X), card, keep=True)


def new_rows(columns: Columns, X: Any, sample_weight: Any, device: str, owner: str) -> Data:
    card = _card_for(X, device)
    table = encoded_for(columns, X, sample_weight, owner, whole=card is not None)
    return on_card(_rows_of(table), card, keep=False)


def _rows_of(table: EncodedTable) -> Data:
    rows, source = table.rows, table.original.source
    if not table.original.is_shuffled:
        return rows
    if table.original.names is None:
        warn(UserWarning(_ARRAY_OUT_OF_ORDER))
        return rows
    return ShuffledData(**vars(rows), frame=source, encode=partial(_matrix_of, table.columns))


def _matrix_of(columns: Columns, frame: Any) -> Any:
    return encode(columns, frame).matrix


def encoded_for(
    columns: Columns, X: Any, sample_weight: Any, owner: str, whole: bool = False
) -> EncodedTable:
    """`X` as `columns` encode it, with a warning of any level or column that is not as it was."""
    if _is_encoded(X, sample_weight) and X.columns is columns:
        return X
    opened = X.original if isinstance(X, EncodedTable) else open_table(X, sample_weight, whole)
    table = encode_table(columns, opened, owner)
    if table.unseen:
        warn(UnseenLevelsWarning(table.unseen))
    if changed := table.changed:
        warn(ChangedColumnsWarning(changed))
    return table


def weights_for(columns: Columns, X: Any, sample_weight: Any) -> Any:
    """`sample_weight`, or else the name of the model's weight column if `X` has that too."""
    if sample_weight is not None or columns.names is None or isinstance(X, EncodedTable):
        return sample_weight
    weight = columns.with_role(Role.WEIGHT)
    names = getattr(X, "column_names", None) if weight else ()  # Arrow's `columns` are the cells
    names = getattr(X, "columns", ()) if not isinstance(names, list) else names
    return next((name for name in weight if isinstance(name, str) and name in names), None)


def stream_scores(
    estimator: Any, table: EncodedTable, beside: Sequence[Hashable], fitted: bool = False
) -> Iterator[Batch]:
    """Each partition's memberships, labels and typicality, with the user's columns `beside`."""
    if (card := _card_for(table, estimator.device)) is not None:
        estimator._new_rows(table)  # some methods refuse a card
    if fitted and fitted_memberships(estimator) is not None:
        batches = table.stream(partial(_typicality, estimator.model_, card), beside)
        return _after_fitted(estimator, batches)
    return table.stream(partial(_scores, estimator.model_, card), beside)


def fitted_memberships(estimator: Any) -> np.ndarray | None:
    """Those of the training rows, if they are in memory. They need not be computed again."""
    membership = getattr(estimator, "membership_", None)
    return membership if isinstance(membership, np.ndarray) else None


def _after_fitted(estimator: Any, batches: Iterator[Batch]) -> Iterator[Batch]:
    rows = slice(0, 0)
    for (typicality,), cells in batches:
        rows = slice(rows.stop, rows.stop + len(typicality))
        yield Batch((estimator.membership_[rows], estimator.labels_[rows], typicality), cells)


def _typicality(model: Any, card: Any, rows: Data) -> Statistics:
    return on_card(rows, card, keep=False).collect(model.typicality)


def _scores(model: Any, card: Any, rows: Data) -> Statistics:
    rows = on_card(rows, card, keep=False)
    return rows.collect(model.memberships) + rows.collect(model.typicality)


def _card_for(X: Any, device: str) -> Any:
    if device != "cpu" and (
        not X.original.in_memory if isinstance(X, EncodedTable) else is_lazy(X)
    ):
        raise ValueError(f'Dask input runs on CPUs, but device={device!r}. Pass device="cpu".')
    return card_for(X, device)


def _is_encoded(X: Any, sample_weight: Any) -> bool:
    if not isinstance(X, EncodedTable):
        return False
    is_its_own = isinstance(sample_weight, str) and sample_weight == X.original.weight_column
    if sample_weight is not None and not is_its_own:
        raise ValueError("An encoded table holds its weights already. Leave sample_weight unset.")
    return True


def card_for(X: Any, device: str) -> Any:
    """None for the CPU. A CUDA tensor goes back to its own card, unless `device` has a number."""
    if getattr(X, "is_cuda", False) and device in ("cpu", "cuda"):
        device = str(X.device)
    return None if device == "cpu" else devices.find_device(str(device))


def on_card(rows: Data, card: Any, keep: bool) -> Data:
    """Rows that are passed over only once are streamed, and not kept."""
    if card is None:
        return rows
    import sfumato.families.cuda  # noqa: F401 (registers the kernels for tensors)
    from sfumato.blocks.cuda.matrix import DeviceMatrix
    from sfumato.engines.cuda import DeviceData

    assert isinstance(rows, LocalData)
    return DeviceData.of(DeviceMatrix.streaming(rows.source, card), rows.source, keep)
