"""Limits on the size of input, far above real use. docs/files.md states the figures."""

import zipfile

MAX_COLUMNS = 2_000_000
MAX_SPARSE_COLUMNS = 50_000_000
MAX_SPARSE_ROWS = 1_000_000_000
MAX_LEVELS = 100_000
MAX_SHEET_CELLS = 200_000_000
MAX_LABELLED_CELLS = 1_000_000_000
MAX_PARQUET_CELLS = 5_000_000_000
MAX_UNPACKED_BYTES = 8 * 2**30
# Above this size, a compressed file may grow at most MAX_PACKING_RATIO times.
FREE_UNPACKED_BYTES = 256 * 2**20
MAX_PACKING_RATIO = 500


def refuse_above(count: int, limit: int, what: str, fix: str = "") -> None:
    """Raise ValueError if `count` exceeds `limit`. `what` names the things counted."""
    if count > limit:
        raise ValueError(f"Found {count:,} {what}; the limit is {limit:,}. {fix}".strip())


def unpacked_allowance(packed_bytes: int) -> int:
    """How many bytes a compressed file of this size may unpack to."""
    return min(MAX_UNPACKED_BYTES, max(FREE_UNPACKED_BYTES, MAX_PACKING_RATIO * packed_bytes))


def check_archive(archive: zipfile.ZipFile, packed_bytes: int) -> None:
    """Refuse a zip, xlsx or npz file from its table of contents, before anything is unpacked."""
    unpacked = sum(member.file_size for member in archive.infolist())
    refuse_above(unpacked, unpacked_allowance(packed_bytes), "bytes once the file is unpacked")
