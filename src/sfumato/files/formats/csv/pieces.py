"""CSV and TSV files in pieces. A long file is cut between rows."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from sfumato.columns.codebook import FileInfo
from sfumato.files.formats.csv.dialect import as_utf8, find_separator, line_start, sample_lines
from sfumato.files.formats.csv.quotes import ends_in_quotes
from sfumato.files.formats.csv.reader import open_text, read_grid
from sfumato.files.layout.grid import WHOLE, Excerpt, Grid, NoRowsError
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.folders import with_keys
from sfumato.files.source import Source, open_source

_HEAD_BYTES = 2**22
_LONGEST_CELL_BYTES = 2**24


@dataclass(frozen=True)
class TextPiece:
    """A whole file, or the rows in the byte range `span` of one."""

    path: Path
    keys: dict[str, str]  # columns that the folder names give, as in year=2024/
    options: ReadOptions
    header: bytes = b""  # of a file that is cut; it goes before each piece
    span: tuple[int, int] | None = None
    excerpt: Excerpt = WHOLE

    def grids(self, skipped: Collection[str] = ()) -> Iterator[tuple[Grid, FileInfo]]:
        try:
            with _errors_naming(self.path):
                grid, file = read_grid(self._source(), self.options, self.excerpt)
        except NoRowsError:
            return
        yield with_keys(grid._replace(places=None), self.keys, len(grid.columns[0])), file

    def _source(self) -> Source:
        if self.span is None:
            return open_source(self.path)
        start, stop = self.span
        with self.path.open("rb") as file:
            file.seek(start)
            return Source(self.path.name, self.header + file.read(stop - start))

    def ranges(self) -> dict[str, tuple[pa.DataType, dict[Any, int]]]:
        return {}

    def names(self) -> list[str]:
        """An empty list: the columns are unknown until the text is read."""
        return []


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Put the file's name before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        if isinstance(error, NoRowsError) or path.name in str(error):
            raise
        raise ValueError(f"{path.name}: {error}") from error


def text_pieces(
    files: dict[Path, dict[str, str]], options: ReadOptions, piece_bytes: int
) -> Iterator[TextPiece]:
    """The pieces of these files, each of which comes with its hive keys."""
    # In a short or sorted file a header can look like data, so the largest decides for all.
    if start := _read_start(max(files, key=lambda path: path.stat().st_size), options):
        with _errors_naming(Path(start.name)):
            options = replace(options, header_rows=len(open_text(start, options).header.rows))
    for path, keys in files.items():
        whole = TextPiece(path, keys, options)
        if path.stat().st_size > 2 * piece_bytes and (start := _read_start(path, options)):
            with _errors_naming(path):
                yield from _cut(whole, start, piece_bytes)
        else:
            yield whole


def _read_start(path: Path, options: ReadOptions) -> Source | None:
    """The file's first rows; None for gzip or UTF-16, which cannot be cut at line ends."""
    with path.open("rb") as file, _errors_naming(path):
        start = file.read(_HEAD_BYTES)
        if start.startswith(b"\x1f\x8b") or b"\0" in start[:4096]:
            return None
        separator = find_separator(sample_lines(start, options), options)
        file.seek(0)
        return Source(path.name, _read_whole_rows(file, _HEAD_BYTES, separator))


def _cut(whole: TextPiece, start: Source, piece_bytes: int) -> list[TextPiece]:
    """Cut a file between rows. All pieces share its encoding, separator and header."""
    path, encoding, size = whole.path, whole.options.encoding, whole.path.stat().st_size
    text, first_rows = open_text(start, whole.options), start.read()
    header = first_rows[: line_start(first_rows, text.header_lines)]
    cuts, n_lines = [], 0
    with path.open("rb") as file:
        file.seek(len(header))
        while rows := _read_whole_rows(file, piece_bytes, text.separator):
            if encoding is None and not (header.isascii() and rows.isascii()):
                encoding = as_utf8(Source(path.name, header + rows), None)[1]
            end = file.tell()
            cuts.append(((end - len(rows), end), Excerpt(n_lines, end == size)))
            n_lines += rows.count(b"\n")
    options = replace(
        whole.options, encoding=encoding, separator=text.separator, skip_rows=text.header.skip_rows
    )
    return [TextPiece(path, whole.keys, options, header, *cut) for cut in cuts]


def _read_whole_rows(file: IO[bytes], n_bytes: int, separator: str) -> bytes:
    """About this many bytes, up to a line end that is outside quotes."""
    parts = [file.read(n_bytes) + file.readline()]
    limit = file.tell() + _LONGEST_CELL_BYTES  # then reading the piece will name the quote
    is_open = ends_in_quotes(parts[0], separator)
    while is_open and file.tell() < limit and (line := file.readline()):
        parts.append(line)
        is_open = b'"' not in line or ends_in_quotes(b'"' + line, separator)
    return b"".join(parts)
