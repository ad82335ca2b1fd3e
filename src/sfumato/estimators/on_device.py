"""Rows for `device="cuda"` and for tensors. PyTorch is loaded only once a card is found."""

from functools import partial
from typing import Any

from sfumato.blocks.matrix import Matrix
from sfumato.engines import devices
from sfumato.engines.data import Data, LocalData, sample_of
from sfumato.table.encoding import Unseen
from sfumato.table.intake import encode, learn
from sfumato.table.options import Options
from sfumato.table.schema import Schema


def training_rows(X: Any, options: Options, sample_weight: Any, device: str) -> tuple[Schema, Data]:
    card = _card_for(X, device)
    if rows := _on_card(X, sample_weight, card):
        with _working_on(card):
            schema = rows.learn(options)
            return schema, _chunked(rows.encode(schema)[0], partial(rows.sample, schema), True)
    schema, matrix = learn(X, options, sample_weight)
    return schema, _from_host(matrix, card, True)


def new_rows(
    schema: Schema, X: Any, sample_weight: Any, device: str, owner: str
) -> tuple[Data, Unseen]:
    """New rows are passed over once, so they are streamed and not stored."""
    card = _card_for(X, device)
    if rows := _on_card(X, sample_weight, card):
        with _working_on(card):
            on_card, unseen = rows.encode(schema, owner)
            return _chunked(on_card, partial(rows.sample, schema), False), unseen
    matrix, unseen = encode(schema, X, sample_weight, owner)
    return _from_host(matrix, card, False), unseen


def _card_for(X: Any, device: str) -> Any:
    """A CUDA tensor is worked on where it lies, unless `device` names a card by its number."""
    if getattr(X, "is_cuda", False) and device in ("cpu", "cuda"):
        device = str(X.device)
    return None if device == "cpu" else devices.find_device(str(device))


def _working_on(card: Any) -> Any:
    from sfumato.engines.cuda import working_on

    return working_on(card)


def _on_card(X: Any, sample_weight: Any, card: Any) -> Any:
    """`X` as `TensorRows`, if it is a table that can be read on the card."""
    if card is None or getattr(getattr(X, "device", None), "type", None) != card.type:
        return None
    from sfumato.table.cuda.intake import TensorRows

    return TensorRows.of(X.to(card), sample_weight) if TensorRows.can_hold(X) else None


def _from_host(matrix: Matrix, card: Any, keep: bool) -> Data:
    if card is None:
        return LocalData.of(matrix)
    from sfumato.blocks.cuda.matrix import DeviceMatrix

    return _chunked(DeviceMatrix.streaming(matrix, card), partial(sample_of, matrix), keep)


def _chunked(matrix: Any, draw: Any, keep: bool) -> Data:
    from sfumato.solver.cuda import FusingData

    return FusingData.of(matrix, draw, keep)
