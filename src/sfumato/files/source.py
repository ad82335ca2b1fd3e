"""Open a path, standard input or a file object, decompress it, and detect its format."""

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
from sfumato.files.formats.signatures import genotype_format, refuse_unsupported
from sfumato.wording import listed

SourceLike = str | os.PathLike[str] | IO[Any]
Bytes = bytes | mmap.mmap

_MAGIC = {
    "parquet": rb"PAR1[\0-\x1f]",  # a CSV file may well start with the column name PAR1
    "npy": rb"\x93NUMPY",
    "mtx": rb"%%MatrixMarket",
    "xlsx": rb"\xd0\xcf\x11\xe0",
    "spss": rb"\$FL[23]",
    "vcf": rb"##fileformat=VCF|BCF\x02",
    "h5ad": rb"\x89HDF\r\n",
    "stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
}
_BY_SUFFIX = {
    ".svm": "svmlight",
    ".svmlight": "svmlight",
    ".libsvm": "svmlight",
    ".parquet": "parquet",
    ".npy": "npy",
    ".npz": "npz",
    ".mtx": "mtx",
    ".sav": "spss",
    ".dta": "stata",
    ".h5ad": "h5ad",
    **dict.fromkeys([".vcf", ".bcf"], "vcf"),
    **dict.fromkeys([".str", ".stru", ".structure"], "structure"),
    **dict.fromkeys([".gen", ".genepop"], "genepop"),
}
_SVMLIGHT = re.compile(
    rb"([-+\d.,]*+( qid:\d+)?[ \t]*+(#.*|\r)?\n)*+"  # comments, and rows with only a label
    rb"[-+\d.,]+( qid:\d+)?([ \t]+\d+:[-+\d.eE]+)+[ \t]*(#|\r?\n|$)"
)
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype", "xl/workbook.xml"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".xls", *_BY_SUFFIX}
_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 2**20
_PIECE_BYTES = 2**24
_MAPPED_BYTES = 2**23
_DAMAGE_ERRORS = (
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
        """All the bytes. A large file is memory-mapped, which saves a tenth of the reading time."""
        if isinstance(self.content, bytes) or self.size < _MAPPED_BYTES:
            return self.read()
        with self.open() as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def open_source(source: SourceLike) -> Source:
    """Locate the input, and unpack it if it is gzipped or zipped. A VCF file stays gzipped."""
    if isinstance(source, str) and source == "-":
        opened = Source("standard input", sys.stdin.buffer.read())
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        # A pipe can be read only once.
        opened = Source(path.name, path if path.is_file() else path.read_bytes())
    elif hasattr(source, "read"):
        data = source.read()
        opened = Source("the input", data.encode() if isinstance(data, str) else data)
    else:
        raise ValueError(f"Expected a path or an open file, but got a {type(source).__name__}.")
    if opened.read(4) == b"PK\x03\x04":
        opened = _unzip(opened)
    if opened.read(2) == _GZIP and not is_vcf(opened):
        opened = Source(opened.name, _gunzip(opened))
    if not opened.size:
        raise ValueError(f"{opened.name} is empty.")
    return opened


def format_of(source: Source) -> str:
    """The format by the file's first bytes, or failing that by its name."""
    head = source.read(_HEAD_BYTES)
    if head.startswith(_GZIP) and is_vcf(source):
        return "vcf"
    name = next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)
    if name in (None, "xlsx"):  # Word's files begin as Excel's do
        refuse_unsupported(source.name, head)
    if head.startswith(b"PK\x03\x04"):
        with parsing(source, "xlsx or npz"), source.open() as file:
            members = zipfile.ZipFile(file).namelist()
        return "npz" if all(member.endswith(".npy") for member in members) else "xlsx"
    name = name or _BY_SUFFIX.get(_suffix(source.name)) or genotype_format(head)
    return name or ("svmlight" if _SVMLIGHT.match(head) else "csv")


def is_vcf(source: Source) -> bool:
    """Whether the content is VCF or BCF, gzipped or not."""
    if (start := source.read(16)).startswith(_GZIP):
        with source.open() as compressed, gzip.open(compressed) as file, parsing(source, "gzip"):
            start = file.read(16)
    return bool(re.match(_MAGIC["vcf"], start))


@contextmanager
def parsing(source: Source, format_name: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn the errors that a library raises for damaged content into one plain ValueError."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE_ERRORS, *errors)
    try:
        yield
    except damage as error:
        raise ValueError(
            f"{source.name} is damaged, or is not a file in {format_name} format: {error}"
        ) from error


def _unzip(source: Source) -> Source:
    """The one table in a zip file. A workbook or an npz file, which are zips too, stays whole."""
    with source.open() as file:
        with parsing(source, "zip"):
            archive = zipfile.ZipFile(file)
        names = archive.namelist()
        if _WORKBOOK_PARTS & set(names) or all(name.endswith(".npy") for name in names):
            return source
        files = [name for name in names if not re.search(r"(^|/)(\.[^./]|__MACOSX/)|/$", name)]
        tables = [name for name in files if _suffix(name) in _TABLE_SUFFIXES] or files
        if len(tables) != 1:
            raise ValueError(
                f"{source.name} holds {len(tables)} files: {listed(tables)}. Unpack it, and give "
                "the one to read."
            )
        limits.check_archive(archive, source.size)
        with parsing(source, "zip", RuntimeError):  # raised for an encrypted file
            return Source(Path(tables[0]).name, archive.read(tables[0]))


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def _gunzip(source: Source) -> bytes:
    """The decompressed bytes. Raises ValueError as soon as they exceed the size limit."""
    allowance = limits.unpacked_allowance(source.size)
    unpacked = io.BytesIO()
    with source.open() as compressed, gzip.open(compressed) as file:
        while unpacked.tell() <= allowance:
            with parsing(source, "gzip"):
                if not (piece := file.read(_PIECE_BYTES)):
                    break
            if unpacked.write(piece) == unpacked.tell() == _PIECE_BYTES:
                refuse_unsupported(source.name, piece)  # early, since unpacking may take minutes
    if unpacked.tell() > allowance:
        raise ValueError(
            f"{source.name} unpacks to more than the limit of {allowance:,} bytes for a file of "
            "its size. Unpack it first."
        )
    return unpacked.getvalue()
