"""Parquet or CSV files, cut into pieces that can be read one by one."""

import os
from pathlib import Path

from sfumato.files.atomic import PathLike
from sfumato.files.formats.delimited_pieces import TextPiece, text_pieces
from sfumato.files.formats.parquet import ParquetPiece, parquet_pieces
from sfumato.files.hive import hive_keys
from sfumato.files.listing import list_files, root_of
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, format_of, is_vcf
from sfumato.wording import listed

PIECE_BYTES = 2**25

Piece = ParquetPiece | TextPiece


def pieces_of(location: PathLike, options: ReadOptions) -> list[Piece]:
    files = list_files(location)
    formats = {options.format or _format(path) for path in files}
    if formats not in ({"parquet"}, {"csv"}):
        raise ValueError(
            f"{os.fspath(location)} holds {listed(sorted(formats))} files. Only Parquet files, or "
            "only CSV files, are read in pieces; pick them with a pattern such as '*.parquet'."
        )
    root = root_of(location, files)
    keys = {path: hive_keys(path, root, options) for path in files}
    if formats == {"csv"}:
        return list(text_pieces(keys, options, PIECE_BYTES))
    return [piece for path in files for piece in parquet_pieces(path, keys[path], PIECE_BYTES)]


def _format(path: Path) -> str:
    source = Source(path.name, path)
    is_packed = path.suffix.lower() in (".gz", ".zip") and not is_vcf(source)
    return "csv" if is_packed else format_of(source)
