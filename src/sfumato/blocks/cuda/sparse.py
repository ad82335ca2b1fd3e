"""CSR rows on a GPU. Neither product uses atomic additions, so results are reproducible."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
import triton
import triton.language as tl
from torch import Tensor

from sfumato.blocks.cuda import OPTIONS, tiles

_TILE_ROWS, _TILE_ENTRIES, _LANES = 16, 8, 16
_PIECE = 256  # longer rows are cut up, or a frequent term would hold up its whole tile


@dataclass(frozen=True)
class DeviceSparse:
    """Row i holds `values[a:b]` at `features[a:b]`, where a, b = `row_starts[i : i + 2]`."""

    values: Tensor  # (entries,) float
    features: Tensor  # (entries,) integer
    row_starts: Tensor  # (rows + 1,) int64
    _transposes: dict[int, "DeviceSparse"] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def bytes_for(n_rows: int, n_entries: int, itemsize: int) -> int:
        """The memory that the rows and their transpose take."""
        return 2 * (4 + itemsize) * n_entries + 16 * n_rows

    @property
    def n_rows(self) -> int:
        return len(self.row_starts) - 1

    @property
    def nbytes(self) -> int:
        return self.bytes_for(self.n_rows, len(self.values), self.values.itemsize)

    def take(self, rows: slice) -> "DeviceSparse":
        starts = self.row_starts[rows.start : rows.stop + 1]
        entries = slice(int(starts[0]), int(starts[-1]))
        return DeviceSparse(self.values[entries], self.features[entries], starts - starts[0])

    def dot(self, coefficients: Tensor, squares: Tensor | None = None) -> Tensor:
        table, (starts, joining) = coefficients.T.contiguous(), self._pieces
        n_pieces, n_lanes = len(starts) - 1, len(coefficients)
        products = table.new_empty((n_lanes, n_pieces))
        _gather[(tiles(n_pieces, _TILE_ROWS) * tiles(n_lanes, _LANES),)](
            self.values, self.features, starts, n_pieces, table, squares, n_lanes, products,
            _TILE_ROWS, _TILE_ENTRIES, _LANES, **OPTIONS,
        )  # fmt: skip
        return products if joining is None else joining.dot(products)

    def sums(self, weights: Tensor, width: int) -> Tensor:
        """`weights @ Z`, computed as `dot` of a cached transpose."""
        if width not in self._transposes:
            features, order = torch.sort(self.features, stable=True)
            rows = _owners(self.row_starts.diff(), len(order)).int()
            bounds = torch.arange(width + 1, dtype=features.dtype, device=features.device)
            starts = torch.searchsorted(features, bounds)
            self._transposes[width] = DeviceSparse(self.values[order], rows[order], starts)
        return self._transposes[width].dot(weights)

    @cached_property
    def _pieces(self) -> tuple[Tensor, "DeviceSparse | None"]:
        """The bounds of rows cut into short pieces, and the matrix that sums those, or None."""
        counts = torch.clamp((self.row_starts.diff() + _PIECE - 1) // _PIECE, min=1)
        firsts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        if (n_pieces := int(firsts[-1])) == self.n_rows:
            return self.row_starts, None
        pieces, rows = torch.arange(n_pieces, device=counts.device), _owners(counts, n_pieces)
        starts = self.row_starts[rows] + _PIECE * (pieces - firsts[rows])
        joining = DeviceSparse(self.values.new_ones(n_pieces), pieces, firsts)
        return torch.cat([starts, self.row_starts[-1:]]), joining


def _owners(sizes: Tensor, total: int) -> Tensor:
    """The index of each element's run, given the sizes of consecutive runs."""
    return torch.repeat_interleave(sizes, output_size=total)


@triton.jit
def _gather(
    values: tl.tensor,
    features: tl.tensor,
    row_starts: tl.tensor,
    n_rows: tl.tensor,
    table: tl.tensor,
    squares: tl.tensor,
    n_lanes: tl.tensor,
    products: tl.tensor,
    ROWS: tl.constexpr,
    ENTRIES: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    n_panels = (n_lanes + LANES - 1) // LANES
    row = (tl.program_id(0) // n_panels).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    lane = (tl.program_id(0) % n_panels).to(tl.int64) * LANES + tl.arange(0, LANES)
    first = tl.load(row_starts + row, row < n_rows, 0)
    end = tl.load(row_starts + row + 1, row < n_rows, 0)
    total = tl.zeros((ROWS, ENTRIES, LANES), products.dtype.element_ty)
    for start in range(0, tl.max(end - first).to(tl.int32), ENTRIES):
        entry = first[:, None, None] + start + tl.arange(0, ENTRIES)[None, :, None]
        is_entry = entry < end[:, None, None]
        value, feature = (
            tl.load(values + entry, is_entry, 0),
            tl.load(features + entry, is_entry, 0),
        )
        at = feature.to(tl.int64) * n_lanes + lane[None, None, :]
        factor = tl.load(table + at, is_entry & (lane < n_lanes)[None, None, :], 0)
        if squares is not None:
            factor += value * tl.load(squares + feature, is_entry, 0)
        total += value * factor
    inside = (row < n_rows)[:, None] & (lane < n_lanes)[None, :]
    tl.store(products + lane[None, :] * n_rows + row[:, None], tl.sum(total, axis=1), inside)
