"""Encode the user's input, for computation in threads, with Dask or on a GPU.

PyTorch is imported only once a GPU is in use.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from sfumato.columns.codebook import Reason, Role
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
from sfumato.files.reading import reading_warning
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
    """Learn the columns of `X` and encode it. Returns the table, and its rows on `device`.

    An `EncodedTable` already has its columns, so `options` do not apply to it.
    """
    gpu = _checked_gpu(X, device)
    if not _is_encoded(X, sample_weight):
        X = learn_table(open_table(X, sample_weight, whole=gpu is not None), options)
        warn_of_guesses(X)
    if off_scale := on_another_scale(X.columns):
        warn(UserWarning(_OTHER_SCALE.format(listed(off_scale))))
    return X, _to_gpu(table_rows(X), gpu, keep=True)


def warn_of_guesses(table: EncodedTable) -> None:
    """Warn of the guesses that the fit made. `read_table` has warned of the reader's."""
    columns = table.columns
    guessed = np.flatnonzero(~columns.are_read & (columns.roles != Role.ID)).tolist()
    left_out = {columns.name(column): Reason(columns.reasons[column]) for column in guessed}
    if warning := reading_warning(table.inferred, left_out):
        warn(warning)


def new_rows(columns: Columns, X: Any, sample_weight: Any, device: str, owner: str) -> Data:
    """Encode `X` with fitted `columns`, for `device`. `owner` names the model in messages."""
    gpu = _checked_gpu(X, device)
    table = encode_new_table(columns, X, sample_weight, owner, whole=gpu is not None)
    return _to_gpu(table_rows(table), gpu, keep=False)


def encode_new_table(
    columns: Columns, X: Any, sample_weight: Any, owner: str, whole: bool = False
) -> EncodedTable:
    """Encode `X` with fitted `columns`, and warn of unseen levels and of changed columns.

    With `whole`, the table is read as a single partition.
    """
    if _is_encoded(X, sample_weight) and X.columns is columns:
        return X
    opened = X.original if isinstance(X, EncodedTable) else open_table(X, sample_weight, whole)
    table = encode_table(columns, opened, owner)
    if table.unseen:
        warn(UnseenLevelsWarning(table.unseen, columns.covariates))
    if changed := table.changed:
        warn(ChangedColumnsWarning(changed))
    return table


def resolve_sample_weight(columns: Columns, X: Any, sample_weight: Any) -> Any:
    """`sample_weight` if given; else the name of the model's weight column, if `X` has it."""
    if sample_weight is not None or columns.names is None or isinstance(X, EncodedTable):
        return sample_weight
    weight = columns.with_role(Role.WEIGHT)
    # An Arrow table has its names in `column_names`, and its data in `columns`.
    names = getattr(X, "column_names", None) if weight else ()
    names = getattr(X, "columns", ()) if not isinstance(names, list) else names
    return next((name for name in weight if isinstance(name, str) and name in names), None)


def stream_scores(
    estimator: Any, table: EncodedTable, extra_columns: Sequence[Hashable], fitted: bool = False
) -> Iterator[Batch]:
    """Yield each partition's memberships, labels and typicality, with its `extra_columns`.

    `fitted` says that `table` is the training table, whose stored memberships can be reused.
    """
    if (gpu := _checked_gpu(table, estimator.device)) is not None:
        estimator._new_rows(table)  # raises if the method cannot run on a GPU
    if fitted and fitted_memberships(estimator) is not None:
        batches = table.stream(partial(_typicality, estimator.model_, gpu), extra_columns)
        return _prepend_fitted(estimator, batches)
    return table.stream(partial(_scores, estimator.model_, gpu), extra_columns)


def fitted_memberships(estimator: Any) -> np.ndarray | None:
    """The training rows' memberships if they are in memory, and None otherwise."""
    membership = getattr(estimator, "membership_", None)
    return membership if isinstance(membership, np.ndarray) else None


def is_precomputed(estimator: Any) -> bool:
    """Whether `estimator` was fitted to a precomputed kernel, and so has no `columns_`."""
    return getattr(estimator, "kernel_", None) == "precomputed"


def gpu_for(X: Any, device: str) -> Any:
    """The GPU to run on, or None. A CUDA tensor stays on its GPU unless `device` has an index."""
    if getattr(X, "is_cuda", False) and device in ("cpu", "cuda"):
        device = str(X.device)
    return None if device == "cpu" else devices.find_device(str(device))


def table_rows(table: EncodedTable) -> Data:
    """The table's rows. If Dask shuffles them, results are joined back to the user's frame."""
    rows, source = table.rows, table.original.source
    if not table.original.is_shuffled:
        return rows
    if table.original.names is None:
        warn(UserWarning(_ARRAY_OUT_OF_ORDER))
        return rows
    return ShuffledData(**vars(rows), frame=source, encode=partial(_encode_frame, table.columns))


def _encode_frame(columns: Columns, frame: Any) -> Any:
    return encode(columns, frame).matrix


def _prepend_fitted(estimator: Any, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Add the stored memberships and labels to batches that hold only the typicality."""
    rows = slice(0, 0)
    for (typicality,), cells in batches:
        rows = slice(rows.stop, rows.stop + len(typicality))
        yield Batch((estimator.membership_[rows], estimator.labels_[rows], typicality), cells)


def _typicality(model: Any, gpu: Any, rows: Data) -> Statistics:
    return _to_gpu(rows, gpu, keep=False).collect(model.typicality)


def _scores(model: Any, gpu: Any, rows: Data) -> Statistics:
    rows = _to_gpu(rows, gpu, keep=False)
    return rows.collect(model.memberships) + rows.collect(model.typicality)


def _checked_gpu(X: Any, device: str) -> Any:
    """As `gpu_for`, but refuse a GPU for input that is not in memory."""
    if device != "cpu" and (
        not X.original.in_memory if isinstance(X, EncodedTable) else is_lazy(X)
    ):
        raise ValueError(f'Dask input runs on CPUs, but device={device!r}. Pass device="cpu".')
    return gpu_for(X, device)


def _is_encoded(X: Any, sample_weight: Any) -> bool:
    """Whether `X` is an `EncodedTable`. Such a table cannot be given other weights."""
    if not isinstance(X, EncodedTable):
        return False
    is_weight_column = isinstance(sample_weight, str) and sample_weight == X.original.weight_column
    if sample_weight is not None and not is_weight_column:
        raise ValueError("An encoded table holds its weights already. Leave sample_weight unset.")
    return True


def _to_gpu(rows: Data, gpu: Any, keep: bool) -> Data:
    """Move `rows` to `gpu`, if there is one. Without `keep` they are streamed, for one pass."""
    if gpu is None:
        return rows
    import sfumato.families.cuda  # noqa: F401 (registers the kernels for tensors)
    from sfumato.blocks.cuda.matrix import DeviceMatrix
    from sfumato.engines.cuda import DeviceData

    assert isinstance(rows, LocalData)
    return DeviceData.of(DeviceMatrix.streaming(rows.source, gpu), rows.source, keep)
