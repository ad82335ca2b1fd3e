"""Finding the three files that Cell Ranger writes, which archives save under a sample's prefix."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from sfumato.wording import listed

_MATRIX = re.compile(r"([^.].*|)matrix\.mtx(\.gz)?", re.IGNORECASE)


class TenxFiles(NamedTuple):
    matrix: Path
    barcodes: Path
    features: Path


def tenx_files(location: Any) -> TenxFiles | None:
    """Those in a folder, or beside the matrix that is named. None if it is no such thing."""
    if not isinstance(location, str | Path):
        return None
    path = Path(location).expanduser()
    is_folder = path.is_dir()
    if not (is_folder or (_MATRIX.fullmatch(path.name) and path.is_file())):
        return None
    folder = path if is_folder else path.parent
    present = {name.lower(): folder / name for name in sorted(os.listdir(folder))}
    matrices = map(_MATRIX.fullmatch, present if is_folder else [path.name.lower()])
    by_prefix = {found[1]: present[found[0]] for found in matrices if found}
    if len(by_prefix) > 1:
        raise ValueError(
            f"{location} holds several samples: {listed([own.name for own in by_prefix.values()])}."
            " Give the matrix of the one to read."
        )
    if not by_prefix:
        return None
    ((prefix, matrix),) = by_prefix.items()

    def beside(*stems: str) -> Path | None:
        names = (f"{prefix}{stem}.tsv{packed}" for stem in stems for packed in ("", ".gz"))
        return next((present[name] for name in names if name in present), None)

    barcodes, features = beside("barcodes"), beside("features", "genes")
    if barcodes and features:
        return TenxFiles(matrix, barcodes, features)
    if is_folder and (barcodes or features):
        lacking = "features.tsv or genes.tsv" if barcodes else "barcodes.tsv"
        raise ValueError(f"{location} has {matrix.name}, but no {lacking} beside it.")
    return None
