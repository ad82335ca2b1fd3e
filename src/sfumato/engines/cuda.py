"""The CUDA engine: chunks stay on the card while there is room, and the rest are streamed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from sfumato.arrays import spans
from sfumato.engines.data import Chunk, Data, Statistics, add_statistics, sample_of

MOST_ROWS = 2**22  # of a chunk
# Shares of the card's free memory: for the table, and kept back for its image under a map, which
# takes most of the passes. What is left serves the passes themselves, one chunk at a time.
_TABLE_SHARE, _IMAGE_SHARE, _CHUNK_SHARE = 1 / 2, 1 / 4, 1 / 8
_WORKING_BYTES = 1024  # for each row: a few arrays of distances
_FEWEST_ROWS = 256


def free_bytes(device: torch.device) -> int:
    """What this process can still allocate, within any fraction that PyTorch was held to."""
    free, total = torch.cuda.mem_get_info(device)
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
    ours = min(free + torch.cuda.memory_reserved(device), allowed)
    return ours - torch.cuda.memory_allocated(device)


def chunk_spans(n_rows: int, row_bytes: float, device: torch.device) -> list[slice]:
    """Even slices of the rows, each small enough to be worked on."""
    fitting = int(_CHUNK_SHARE * free_bytes(device) / (row_bytes + _WORKING_BYTES))
    # A power of two, so that the bounds seldom move with what else is on the card.
    most = min(1 << max(fitting.bit_length() - 1, 0), MOST_ROWS)
    return spans(n_rows, -(-n_rows // -(-n_rows // most)))


class _WithoutTF32:
    """The setting is the whole process's, so the last thread to leave puts it back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_inside = 0
        self._found: str | None = None

    def __enter__(self) -> None:
        with self._lock:
            if torch.backends.cuda.matmul.fp32_precision == "tf32":
                self._found = _own_matmul_precision()
                torch.backends.cuda.matmul.fp32_precision = "ieee"
            self._n_inside += 1

    def __exit__(self, *_: Any) -> None:
        with self._lock:
            self._n_inside -= 1
            if self._found and not self._n_inside:
                torch.backends.cuda.matmul.fp32_precision, self._found = self._found, None


_without_tf32 = _WithoutTF32()


def _own_matmul_precision() -> str:
    """What the program set for products alone: "none" if they follow a wider setting.

    PyTorch reports the inherited value in that case, so the wider settings are lifted to look.
    """
    widest_first: list[Any] = [torch.backends, torch.backends.cudnn]  # the second is all of CUDA
    with ExitStack() as stack:
        for wider in widest_first:
            stack.callback(setattr, wider, "fp32_precision", wider.fp32_precision)
            wider.fp32_precision = "none"
        return torch.backends.cuda.matmul.fp32_precision


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Launch on `device` at full precision, whatever the program has set for its own models."""
    card = torch.cuda.device(device if device.type == "cuda" else -1)
    casting = torch.is_autocast_enabled(device.type)
    no_casts = torch.autocast(device.type, enabled=False) if casting else nullcontext()
    with _without_tf32, card, no_casts:
        yield


def on_host(value: Any) -> Any:
    return value.cpu().numpy() if isinstance(value, torch.Tensor) else value


@dataclass(frozen=True)
class DeviceData(Data):
    """Rows that a card works on, as `blocks.cuda.matrix.DeviceMatrix` chunks."""

    device: torch.device
    chunks: list[Chunk]
    source: Chunk  # the encoded rows on the host
    room: float  # bytes in which further chunks may be stored

    @classmethod
    def of(cls, matrix: Chunk, source: Chunk, keep: bool = True) -> Self:
        """All of `matrix` is streamed so far. With `keep`, the chunks that fit move to the card."""
        device, row_bytes = matrix.device, matrix.nbytes / matrix.n_rows
        free = free_bytes(device)
        room, placed = _TABLE_SHARE * free, []
        with working_on(device):
            for chunk in map(matrix.take, chunk_spans(matrix.n_rows, row_bytes, device)):
                stays = keep and chunk.nbytes <= room
                placed.append(chunk.loaded() if stays else chunk)
                room -= stays * chunk.nbytes
        return cls(device, placed, source, room + _IMAGE_SHARE * free)

    @property
    def n_rows(self) -> int:
        return sum(chunk.n_rows for chunk in self.chunks)

    def _each(self, function: Callable[[Chunk], Any]) -> Iterator[tuple[Chunk, Any]]:
        """Each chunk with its result. One that needs more memory than there is gets halved."""
        waiting = self.chunks[::-1]
        while waiting:
            chunk = waiting.pop()
            try:
                result = function(chunk.loaded())
            except torch.OutOfMemoryError:
                if chunk.n_rows <= _FEWEST_ROWS:
                    raise
                waiting += map(chunk.take, spans(chunk.n_rows, -(-chunk.n_rows // 2))[::-1])
            else:
                yield chunk, result

    def total(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        with working_on(self.device):
            results = (result for _, result in self._each(function))
            totals = next(results)
            for result in results:  # on the card, which then never waits for the host
                totals = add_statistics([tuple(map(_widened, totals)), result])
            return self._fetched(totals)

    def _fetched(self, values: Statistics) -> Statistics:
        """The copies are queued while the card still works, and awaited together."""
        sent = [v.to("cpu", non_blocking=True) if torch.is_tensor(v) else v for v in values]
        if self.device.type == "cuda":
            torch.cuda.current_stream().synchronize()
        return tuple(v.numpy().copy() if torch.is_tensor(v) else v for v in sent)

    def collect(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        fields, start = None, 0
        with working_on(self.device):
            for chunk, result in self._each(function):
                fields = fields or [_host_array(self.n_rows, part) for part in result]
                for field, part in zip(fields, result, strict=True):
                    field[start : start + chunk.n_rows] = part
                start += chunk.n_rows
        return tuple(map(on_host, fields or ()))

    def _draw(self, size: int, rng: np.random.Generator) -> Chunk:
        return sample_of(self.source, size, rng)

    def _mapped(self, function: Callable[[Chunk], Chunk]) -> Self:
        room, placed = self.room, []
        with working_on(self.device):
            for chunk, image in self._each(function):
                image = replace(image, source=chunk.source or chunk)  # not its passing copy
                stays = image.nbytes <= room
                placed.append(image if stays else image.evicted())
                room -= stays * image.nbytes
        return replace(self, chunks=placed, room=room)


def _widened(value: Any) -> Any:
    """Long float32 sums drift."""
    return value.double() if isinstance(value, torch.Tensor) else value


def _host_array(n_rows: int, part: torch.Tensor) -> torch.Tensor:
    """NumPy asks for huge pages, which are much faster to fill than those that PyTorch gets."""
    dtype = on_host(part[:0]).dtype
    return torch.from_numpy(np.empty((n_rows, *part.shape[1:]), dtype))
