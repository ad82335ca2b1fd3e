"""Single-cell data as AnnData, with cells as rows: h5ad files and 10x Cell Ranger output."""

import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sfumato import limits
from sfumato.files.formats.matrices import read_matrix
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, open_source, parsing
from sfumato.wording import counted, listed

_MATRIX = re.compile(r"([^.].*|)matrix\.mtx(\.gz)?", re.IGNORECASE)
_GENES = "Gene Expression"
_FEATURE_PARTS = "features/id", "features/name", "features/feature_type", "genes", "gene_names"


class TenxFiles(NamedTuple):
    matrix: Path
    barcodes: Path
    features: Path


def tenx_files(location: Any) -> TenxFiles | None:
    """Cell Ranger's three files in a folder or beside a matrix file, or None if there are none.

    The names may share a prefix, as when an archive such as GEO adds the sample's name.
    """
    if not isinstance(location, str | Path):
        return None
    path = Path(location).expanduser()
    is_folder = path.is_dir()
    if not (is_folder or (_MATRIX.fullmatch(path.name) and path.is_file())):
        return None
    folder = path if is_folder else path.parent
    present = {name.lower(): folder / name for name in sorted(os.listdir(folder))}
    matrices = map(_MATRIX.fullmatch, present if is_folder else [path.name.lower()])
    by_prefix = {match[1]: present[match[0]] for match in matrices if match}
    if len(by_prefix) > 1:
        samples = [matrix.name for matrix in by_prefix.values()]
        raise ValueError(
            f"{location} holds several samples: {listed(samples)}. "
            "Give the matrix of the one to read."
        )
    if not by_prefix:
        return None
    ((prefix, matrix),) = by_prefix.items()

    def find_file(*stems: str) -> Path | None:
        names = (f"{prefix}{stem}.tsv{packed}" for stem in stems for packed in ("", ".gz"))
        return next((present[name] for name in names if name in present), None)

    barcodes, features = find_file("barcodes"), find_file("features", "genes")
    if barcodes and features:
        return TenxFiles(matrix, barcodes, features)
    if is_folder and (barcodes or features):
        lacking = "features.tsv or genes.tsv" if barcodes else "barcodes.tsv"
        raise ValueError(f"{location} has {matrix.name}, but no {lacking} beside it.")
    return None


def read(source: Source, options: ReadOptions) -> Any:
    """Read an HDF5 file: h5ad, or Cell Ranger's feature_bc_matrix.h5."""
    anndata = _import_anndata()
    import h5py

    with source.open() as file, parsing(source, "h5ad", OSError, TypeError, AttributeError):
        stored = h5py.File(file, "r")
        sizes: list[int] = []
        stored.visititems(lambda _, part: sizes.append(getattr(part, "nbytes", 0)))
        limit = max(limits.FREE_UNPACKED_BYTES, limits.MAX_PACKING_RATIO * source.size)
        limits.refuse_above(sum(sizes), limit, "bytes once the file is unpacked")
        # Before version 3, Cell Ranger named the group after the genome.
        groups = [name for name in stored if f"{name}/barcodes" in stored]
        if "obs" not in stored and len(groups) == 1:
            return _from_tenx_group(stored[groups[0]], source.name)
        if "obs" not in stored and groups:
            raise ValueError(f"it has the genomes {listed(groups)}. Give the 10x folder of one")
        if "obs" not in stored:
            raise ValueError("it has no cells (obs). Of HDF5 files, only h5ad and 10x's are read")
        if "var" not in stored:  # anndata would number the genes
            raise ValueError("it has no genes (var), as when writing it failed. Write it again")
        with warnings.catch_warnings(action="ignore"):  # about older layouts and repeated names
            return anndata.read_h5ad(source.content if isinstance(source.content, Path) else file)


def read_tenx(files: TenxFiles) -> Any:
    """Read Cell Ranger's matrix, barcodes and features as an AnnData."""
    _import_anndata()
    counts = read_matrix(open_source(files.matrix), "mtx", transpose=True)
    barcodes, features = _read_tsv(files.barcodes), _read_tsv(files.features)
    for path, names, wanted, side in (
        (files.features, features, counts.shape[1], "row"),
        (files.barcodes, barcodes, counts.shape[0], "column"),
    ):
        if len(names) != wanted:
            raise ValueError(
                f"{path.name} has {counted(len(names), 'line')}, but {files.matrix.name} has "
                f"{counted(wanted, side)}. They must be of one run, with a row for each gene."
            )
    return _build_anndata(counts, barcodes[:, 0], features, files.features.name)


def _from_tenx_group(group: Any, name: str) -> Any:
    entries = tuple(group[part][()] for part in ("data", "indices", "indptr"))
    counts = sparse.csr_array(entries, tuple(group["shape"][()][::-1]))
    counts.check_format(full_check=True)
    features = [group[part].asstr()[()] for part in _FEATURE_PARTS if part in group]
    if not features:
        raise ValueError("it names no genes. Of HDF5 files, only h5ad and 10x's are read")
    return _build_anndata(counts, group["barcodes"].asstr()[()], np.transpose(features), name)


def _read_tsv(path: Path) -> Any:
    source = open_source(path)
    with parsing(source, "10x"), source.open() as file:
        return pd.read_csv(file, sep="\t", header=None, dtype=str, na_filter=False).to_numpy()


def _build_anndata(counts: Any, barcodes: Any, features: Any, name: str) -> Any:
    """Build an AnnData, leaving out features that are not genes.

    `features` has a row for each feature: its ID, then its name and type if these are known.
    """
    types = features[:, 2] if features.shape[1] > 2 else np.array([])
    if _GENES in types and len(others := types[types != _GENES]):
        warnings.warn(
            f"Left out {counted(len(others), 'feature')} of {name} that are no genes: "
            f"{listed(sorted(set(others)))}.",
            stacklevel=2,
        )
        counts, features = counts[:, np.flatnonzero(types == _GENES)], features[types == _GENES]
    anndata = _import_anndata()
    names = pd.Index(features[:, min(1, features.shape[1] - 1)], dtype=object)
    genes = pd.DataFrame({"gene_ids": features[:, 0]}, anndata.utils.make_index_unique(names))
    cells = pd.DataFrame(index=pd.Index(barcodes, dtype=object))
    with warnings.catch_warnings(action="ignore"):  # about barcodes that pooled runs repeat
        return anndata.AnnData(counts, cells, genes)


def _import_anndata() -> Any:
    try:
        import anndata
    except ImportError as error:
        raise ImportError(
            'h5ad and 10x files need anndata: pip install "sfumato[cells]".'
        ) from error
    return anndata
