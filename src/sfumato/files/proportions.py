"""An admixture as ADMIXTURE writes it: .Q and .P files of numbers, with no header and no names."""

from pathlib import Path
from typing import Any

import numpy as np

from sfumato.arrays import Array, spans
from sfumato.columns.genotypes import is_from_variants
from sfumato.files.writer import write_table

# ADMIXTURE keeps its numbers this far from 0 and 1, and other programs take their logarithms.
_MARGIN, _DECIMALS = 1e-5, 6
_CELLS_AT_ONCE = 2**20


def write_q(model: Any, path: Path) -> None:
    """A line for each training row, and a number for each source."""
    proportions = np.asarray(model.membership_, np.float64).clip(_MARGIN)
    _write_fractions(proportions / proportions.sum(axis=1, keepdims=True), path)


def write_p(model: Any, path: Path) -> None:
    """A line for each variant, term or level, as in `profiles_`.

    Of a genotype file, ADMIXTURE gives the frequency of the allele that sfumato does not count:
    the second in a .bim file.
    """
    profiles = model.profiles_.to_numpy().T
    if model.distribution_ == "multinomial":  # too small for six decimals
        np.savetxt(path, profiles, "%.6g", newline="\n")
        return
    if model.distribution_ == "binomial" and is_from_variants(model.columns_.file):
        profiles = 1 - profiles
    _write_fractions(np.nan_to_num(profiles, nan=0.5).clip(_MARGIN, 1 - _MARGIN), path)


def write_sources(model: Any, terms: list[str] | None, path: Path) -> None:
    """`profiles_` on its side, with names."""
    profiles = model.profiles_.T
    labels = profiles.index.to_frame(index=False)
    labels = labels.set_axis(["column", "level"][: labels.shape[1]], axis=1)
    if terms:
        labels["column"] = np.array(terms, object)[labels["column"]]
    sources = {f"source_{source}": own.to_numpy(np.float32) for source, own in profiles.items()}
    write_table(labels.astype(str).assign(**sources), path)


def _write_fractions(values: Array, path: Path) -> None:
    """As "%.6f" would, but for all cells at once: there may be millions of variants."""
    powers = 10 ** np.arange(_DECIMALS, -1, -1, dtype=np.int32)
    with path.open("wb") as file:
        for rows in spans(len(values), _CELLS_AT_ONCE // values.shape[1] + 1):
            whole = np.rint(values[rows] * powers[0]).astype(np.int32)
            digits = (whole[..., None] // powers % 10 + ord("0")).astype(np.uint8)
            cells = np.insert(digits, [1, len(powers)], [ord("."), ord(" ")], axis=2)
            cells[:, -1, -1] = ord("\n")
            file.write(cells.tobytes())
