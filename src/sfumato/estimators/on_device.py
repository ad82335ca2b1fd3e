"""Encoded rows on a card. PyTorch is loaded only once a card is found."""

from typing import Any

from sfumato.engines import devices
from sfumato.engines.data import Data, LocalData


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
