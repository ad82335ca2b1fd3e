"""The CUDA engine. Chunks stay on the GPU while there is room, and the others are streamed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from sfumato.arrays import spans
from sfumato.engines.data import Chunk, Data, Statistics, add_statistics, sample_of

_MIN_ROWS, _MAX_ROWS = 256, 2**22  # of a chunk
# Shares of the GPU's free memory: for the encoded table; reserved for the mapped rows, on which
# most passes run; and for the working arrays of one chunk.
_TABLE_SHARE, _MAPPED_SHARE, _CHUNK_SHARE = 1 / 2, 1 / 4, 1 / 8
_WORKING_BYTES = 1024  # for each row: a few arrays of distances


@dataclass(frozen=True)
class DeviceData(Data):
    """The engine for a GPU. Its chunks are `blocks.cuda.matrix.DeviceMatrix` objects."""

    device: torch.device
    chunks: list[Chunk]
    source: Chunk  # the encoded rows on the host
    room: float  # bytes in which further chunks may be stored

    @classmethod
    def of(cls, matrix: Chunk, source: Chunk, keep: bool = True) -> Self:
        """Split a streamed matrix into chunks. With `keep`, those that fit stay on the GPU."""
        device, row_bytes = matrix.device, matrix.nbytes / matrix.n_rows
        free = free_bytes(device)
        room, placed = _TABLE_SHARE * free, []
        with working_on(device):
            for chunk in map(matrix.take, chunk_spans(matrix.n_rows, row_bytes, device)):
                stays = keep and chunk.nbytes <= room
                placed.append(chunk.loaded() if stays else chunk)
                room -= stays * chunk.nbytes
        return cls(device, placed, source, room + _MAPPED_SHARE * free)

    @property
    def n_rows(self) -> int:
        return sum(chunk.n_rows for chunk in self.chunks)

    def _map_chunks(self, function: Callable[[Chunk], Any]) -> Iterator[tuple[Chunk, Any]]:
        """Yield each chunk with its result. A chunk that runs out of memory is halved."""
        waiting = self.chunks[::-1]
        while waiting:
            chunk = waiting.pop()
            try:
                result = function(chunk.loaded())
            except torch.OutOfMemoryError:
                if chunk.n_rows <= _MIN_ROWS:
                    raise
                waiting += map(chunk.take, spans(chunk.n_rows, -(-chunk.n_rows // 2))[::-1])
            else:
                yield chunk, result

    def total(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        with working_on(self.device):
            results = (result for _, result in self._map_chunks(function))
            totals = next(results)
            for result in results:  # summed on the GPU, so that it never waits for the host
                totals = add_statistics([tuple(map(_as_float64, totals)), result])
            return self._download(totals)

    def _download(self, values: Statistics) -> Statistics:
        """Copy tensors to NumPy arrays asynchronously, and synchronise once for all of them."""
        sent = [v.to("cpu", non_blocking=True) if torch.is_tensor(v) else v for v in values]
        if self.device.type == "cuda":
            torch.cuda.current_stream().synchronize()
        return tuple(v.numpy().copy() if torch.is_tensor(v) else v for v in sent)

    def collect(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        fields, start = None, 0
        with working_on(self.device):
            for chunk, result in self._map_chunks(function):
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
            for chunk, mapped in self._map_chunks(function):
                # Refer to the chunk as it is stored, or its temporary GPU copy would stay alive.
                mapped = replace(mapped, source=chunk.source or chunk)
                stays = mapped.nbytes <= room
                placed.append(mapped if stays else mapped.evicted())
                room -= stays * mapped.nbytes
        return replace(self, chunks=placed, room=room)


def free_bytes(device: torch.device) -> int:
    """The GPU memory that this process can still allocate, within PyTorch's memory fraction."""
    free, total = torch.cuda.mem_get_info(device)
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
    usable = min(free + torch.cuda.memory_reserved(device), allowed)
    return usable - torch.cuda.memory_allocated(device)


def chunk_spans(n_rows: int, row_bytes: float, device: torch.device) -> list[slice]:
    """Slices of about equal length, each small enough for the GPU's free memory."""
    fitting = int(_CHUNK_SHARE * free_bytes(device) / (row_bytes + _WORKING_BYTES))
    # A power of two, so that the bounds seldom depend on what else uses the GPU.
    max_rows = min(1 << max(fitting.bit_length() - 1, 0), _MAX_ROWS)
    return spans(n_rows, -(-n_rows // -(-n_rows // max_rows)))


class _WithoutTF32:
    """Disables TF32 products. The setting is process-wide, so the last thread out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_inside = 0
        self._saved: str | None = None

    def __enter__(self) -> None:
        with self._lock:
            if torch.backends.cuda.matmul.fp32_precision == "tf32":
                self._saved = _explicit_matmul_precision()
                torch.backends.cuda.matmul.fp32_precision = "ieee"
            self._n_inside += 1

    def __exit__(self, *_: Any) -> None:
        with self._lock:
            self._n_inside -= 1
            if self._saved and not self._n_inside:
                torch.backends.cuda.matmul.fp32_precision, self._saved = self._saved, None


_without_tf32 = _WithoutTF32()


def _explicit_matmul_precision() -> str:
    """The precision that the program set for matmul itself, or "none" if it is inherited.

    PyTorch reports only the effective value, so the wider settings are cleared while it is read.
    """
    widest_first: list[Any] = [torch.backends, torch.backends.cudnn]  # the second is all of CUDA
    with ExitStack() as stack:
        for wider in widest_first:
            stack.callback(setattr, wider, "fp32_precision", wider.fp32_precision)
            wider.fp32_precision = "none"
        return torch.backends.cuda.matmul.fp32_precision


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Select `device`, and disable the TF32 and autocast that the program may have enabled."""
    selected = torch.cuda.device(device if device.type == "cuda" else -1)
    casting = torch.is_autocast_enabled(device.type)
    no_casts = torch.autocast(device.type, enabled=False) if casting else nullcontext()
    with _without_tf32, selected, no_casts:
        yield


def on_host(value: Any) -> Any:
    return value.cpu().numpy() if isinstance(value, torch.Tensor) else value


def _as_float64(value: Any) -> Any:
    """A tensor in float64, since long float32 sums drift."""
    return value.double() if isinstance(value, torch.Tensor) else value


def _host_array(n_rows: int, part: torch.Tensor) -> torch.Tensor:
    """A host tensor for `n_rows` rows like `part`. NumPy's huge pages are faster to fill."""
    dtype = on_host(part[:0]).dtype
    return torch.from_numpy(np.empty((n_rows, *part.shape[1:]), dtype))
