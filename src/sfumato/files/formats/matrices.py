"""Numeric matrices: npy, npz, Matrix Market and svmlight."""

import zipfile
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from scipy import sparse

from sfumato import limits
from sfumato.files.source import Source, parsing


def read_matrix(
    source: Source, format_name: str, n_columns: int | None = None, transpose: bool = False
) -> Any:
    """A 2-D array, or a CSR matrix. `n_columns` widens svmlight, which does not state a width."""
    if format_name == "svmlight":
        matrix = _read_svmlight(source, None if transpose else n_columns)
    else:
        readers = {"npy": _read_npy, "npz": _read_npz, "mtx": _read_matrix_market}
        matrix = readers[format_name](source)
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biufUS":
        raise ValueError(
            f"{source.name} holds an array of shape {matrix.shape} and type {matrix.dtype}; "
            "expected rows x columns of real numbers or text."
        )
    if not sparse.issparse(matrix):
        matrix = matrix.T if transpose else matrix
        limits.refuse_above(matrix.shape[1], limits.MAX_COLUMNS, "columns")
        return matrix
    _check_sparse_shape(*matrix.shape[:: -1 if transpose else 1])
    with parsing(source, format_name):
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        matrix = sparse.csr_array(matrix.T if transpose else matrix)
    matrix.sum_duplicates()
    return matrix


def _check_sparse_shape(n_rows: int, n_columns: int) -> None:
    limits.refuse_above(n_rows, limits.MAX_SPARSE_ROWS, "rows")
    limits.refuse_above(n_columns, limits.MAX_SPARSE_COLUMNS, "columns")


def _read_npy(source: Source) -> np.ndarray:
    with parsing(source, "npy", TokenError, SyntaxError, TypeError):  # the header is Python text
        if isinstance(source.content, Path):
            return np.load(source.content, mmap_mode="r", allow_pickle=False)
        return np.load(source.open(), allow_pickle=False)


def _read_npz(source: Source) -> Any:
    with source.open() as file:
        with parsing(source, "npz"):
            archive = zipfile.ZipFile(file)
        limits.check_archive(archive, source.size)
        names = archive.namelist()
        if len(names) != 1 and "format.npy" not in names:
            raise ValueError(
                f"{source.name} holds {len(names)} arrays; expected one, or a matrix saved by "
                "scipy.sparse.save_npz."
            )
        file.seek(0)
        with parsing(source, "npz", TokenError, SyntaxError, TypeError):
            if len(names) == 1:
                return np.asarray(np.load(file, allow_pickle=False)[names[0]])
            return sparse.load_npz(file)


def _read_matrix_market(source: Source) -> Any:
    from scipy.io import mminfo, mmread

    # SciPy's parser crashes the process at a NUL byte, and at a last line that has no line end
    # but goes on after its number.
    data = source.mapped()
    if data[-1:] != b"\n":
        source = Source(source.name, data[:] + b"\n")

    def path_or_file() -> Any:
        return source.content if isinstance(source.content, Path) else source.open()

    with parsing(source, "Matrix Market"):
        if data.find(b"\0") >= 0:
            raise ValueError("it holds a NUL byte")
        n_rows, n_columns, n_entries = mminfo(path_or_file())[:3]
        if n_entries > 2 * source.size:
            raise ValueError(f"it is too short for the {n_entries:,} entries that it announces")
    _check_sparse_shape(n_rows, n_columns)
    with parsing(source, "Matrix Market"):
        return mmread(path_or_file())


def _read_svmlight(source: Source, n_columns: int | None) -> Any:
    from sklearn.datasets import load_svmlight_file

    # Index j is column j in every file. Guessing the base from the smallest index would shift
    # all the columns of a batch that happens to lack index 0.
    with parsing(source, "svmlight"), source.open() as file:
        matrix, _ = load_svmlight_file(file, zero_based=True, multilabel=True)
    if n_columns is not None:
        matrix.resize(matrix.shape[0], n_columns)
    return matrix
