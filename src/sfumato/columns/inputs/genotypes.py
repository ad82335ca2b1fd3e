"""A table of genotypes that stays packed, two bits to a call, until it is encoded."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sfumato.arrays import Array, spans
from sfumato.blocks.packing import bed_codes, take_calls
from sfumato.columns.codebook import ATTRIBUTE, Codebook, FileInfo, attach_codebook

PIECE_CELLS = 2**25
_MIN_ROWS = 256  # fewer rows pack inefficiently
_COPIES = np.array([2, np.nan, 1, 0], np.float32)  # the allele count for each .bed code


@dataclass(frozen=True, repr=False, eq=False)
class GenotypeTable:
    """A row for each individual: the columns of `people`, then an allele count for each variant.

    Every estimator and analysis takes it in place of a frame. `table[names]` gives columns as a
    frame, `table[rows]` some rows, and `to_frame()` all of it, at sixteen times the size.
    """

    people: pd.DataFrame
    variants: pd.Index
    # As in a .bed file; or an object that is cut by `[:, bytes]` and read as such an array.
    calls: Any
    flipped: Array  # (variants,) True where the second allele is the one counted
    codebook: Codebook | None = None
    distribute: bool = False  # its pieces are for the workers of a Dask cluster

    def __len__(self) -> int:
        return len(self.people)

    def __repr__(self) -> str:
        return f"<Genotypes of {len(self):,} individuals at {len(self.variants):,} variants>"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.people.shape[1] + len(self.variants)

    @cached_property
    def columns(self) -> pd.Index:
        return self.people.columns.astype(object).append(self.variants)

    @property
    def attrs(self) -> dict[str, Any]:
        return {ATTRIBUTE: self.codebook}

    @property
    def in_memory(self) -> bool:
        return isinstance(self.calls, np.ndarray) and not self.distribute

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self[[key]][key]
        if isinstance(key, list) and all(isinstance(name, str) for name in key):
            return self.cells(self._positions(key))
        rows = np.arange(len(self))[key].reshape(-1)
        calls = take_calls(np.asarray(self.calls), rows)
        return replace(self, people=self.people.iloc[rows], calls=calls)

    def _positions(self, names: Sequence[Hashable]) -> Array:
        known = self.people.columns if set(names) <= set(self.people) else self.columns
        return np.array([known.get_loc(name) for name in names], np.int64)

    def cells(self, positions: Array) -> pd.DataFrame:
        """These columns. Counts are float32, and a missing call is NaN."""
        is_variant = positions >= self.people.shape[1]
        frame = self.people.iloc[:, positions[~is_variant]]
        if not is_variant.any():
            return frame
        variants = positions[is_variant] - self.people.shape[1]
        copies = _COPIES[bed_codes(np.asarray(self.calls)[variants], np.arange(len(self)))]
        copies[self.flipped[variants]] = 2 - copies[self.flipped[variants]]
        counts = pd.DataFrame(copies.T, columns=self.variants[variants], copy=False)
        both = pd.concat([frame.reset_index(drop=True), counts], axis=1).set_axis(frame.index)
        order = np.argsort(np.argsort(is_variant, kind="stable"))
        return both if np.all(np.diff(order) > 0) else both.take(order, axis=1)

    def to_frame(self) -> pd.DataFrame:
        """The whole table as a pandas frame."""
        frame = self.cells(np.arange(self.shape[1]))
        return frame if self.codebook is None else attach_codebook(frame, self.codebook)

    def pieces(self, n_cells: int | None = None) -> list[Self]:
        """Split into consecutive blocks of rows, each of which is read only when used."""
        n_bytes = max((n_cells or PIECE_CELLS) // len(self.variants), _MIN_ROWS) // 4
        return [
            replace(
                self,
                people=self.people.iloc[4 * span.start : 4 * span.stop],
                calls=self.calls[:, span],
                codebook=None,
            )
            for span in spans(-(-len(self) // 4), n_bytes)
        ]


def unpacked(table: Any) -> Any:
    """Genotypes as a frame. Any other table passes unchanged."""
    return table.to_frame() if isinstance(table, GenotypeTable) else table


def column_at(table: Any, position: int) -> pd.Series:
    """One column of a frame, an array or genotypes."""
    if isinstance(table, GenotypeTable):
        return table.cells(np.array([position])).iloc[:, 0]
    # Wrapping a frame again would visit each of its columns.
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, copy=False)
    return frame.iloc[:, position]


def is_from_variants(file: FileInfo) -> bool:
    """Whether each column counts one of a variant's two alleles, as the format says."""
    return file.format in ("plink", "vcf", "raw")
