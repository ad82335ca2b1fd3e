"""From a path, standard input or an open file to bytes of a known format."""

import gzip
import io
import mmap
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from sfumato import limits

SourceLike = str | os.PathLike[str] | IO[Any]
Bytes = bytes | mmap.mmap

_MAGIC = {
    b"PAR1": "parquet",
    b"\x93NUMPY": "npy",
    b"%%MatrixMarket": "mtx",
    b"\xd0\xcf\x11\xe0": "xlsx",
}
_BY_SUFFIX = {
    ".svm": "svmlight",
    ".svmlight": "svmlight",
    ".libsvm": "svmlight",
    ".parquet": "parquet",
    ".npy": "npy",
    ".npz": "npz",
    ".mtx": "mtx",
}
_SVMLIGHT = re.compile(rb"(#.*\n)*[-+\d.,]+( qid:\d+)?([ \t]+\d+:[-+\d.eE]+)+[ \t]*(#|\r?\n|$)")
_HEAD_BYTES = 2**20
_MAPPED_BYTES = 2**23
_DAMAGE = (
    ValueError,
    EOFError,
    KeyError,
    OverflowError,
    NotImplementedError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Source:
    """A file on disk, or the bytes of one that was piped in or unpacked."""

    name: str
    content: Path | bytes

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    def open(self) -> IO[bytes]:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        return self.content.open("rb")

    def read(self, size: int = -1) -> bytes:
        with self.open() as file:
            return file.read(size)

    def mapped(self) -> Bytes:
        """All the bytes. A large file is not copied, which saves a tenth of the time to read it."""
        if isinstance(self.content, bytes) or self.size < _MAPPED_BYTES:
            return self.read()
        with self.open() as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def open_source(source: SourceLike) -> Source:
    """Locate the input, and unpack it if it is gzipped."""
    if isinstance(source, str) and source == "-":
        found = Source("standard input", sys.stdin.buffer.read())
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        # A pipe can be read only once.
        found = Source(path.name, path if path.is_file() else path.read_bytes())
    elif hasattr(source, "read"):
        data = source.read()
        found = Source("the input", data.encode() if isinstance(data, str) else data)
    else:
        raise ValueError(f"Expected a path or an open file, but got a {type(source).__name__}.")
    if found.read(2) == b"\x1f\x8b":
        found = Source(found.name, _gunzip(found))
    if not found.size:
        raise ValueError(f"{found.name} is empty.")
    return found


def _gunzip(source: Source) -> bytes:
    allowance = limits.unpacked_allowance(source.size)
    unpacked = io.BytesIO()
    with parsing(source, "gzip"), source.open() as packed, gzip.open(packed) as file:
        while unpacked.tell() <= allowance and (piece := file.read(2**24)):
            unpacked.write(piece)
    if unpacked.tell() > allowance:
        raise ValueError(
            f"{source.name} unpacks to more than the limit of {allowance:,} bytes for a file of "
            "its size. Unpack it first."
        )
    return unpacked.getvalue()


def format_of(source: Source) -> str:
    """The format by the file's first bytes, or failing that by its name."""
    head = source.read(_HEAD_BYTES)
    for magic, name in _MAGIC.items():
        # A CSV file may well start with the column name PAR1; Parquet's next byte is binary.
        if head.startswith(magic) and not (name == "parquet" and head[4:5] >= b"\x20"):
            return name
    if head.startswith(b"PK\x03\x04"):
        with parsing(source, "xlsx or npz"), source.open() as file:
            members = zipfile.ZipFile(file).namelist()
        return "npz" if all(member.endswith(".npy") for member in members) else "xlsx"
    suffix = Path(source.name.lower().removesuffix(".gz")).suffix
    return _BY_SUFFIX.get(suffix) or ("svmlight" if _SVMLIGHT.match(head) else "csv")


@contextmanager
def parsing(source: Source, format_name: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a library's complaint about damaged content into one plain message."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *errors)
    try:
        yield
    except damage as error:
        raise ValueError(
            f"{source.name} is damaged, or is not a file in {format_name} format: {error}"
        ) from error
