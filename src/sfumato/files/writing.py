"""Writing results: atomic replacement of files, tables, and ADMIXTURE's .Q and .P files.

A write either completes or leaves the earlier files as they were. Tables can be written chunk by
chunk, and their text is escaped so that a spreadsheet does not run it as a formula.
"""

import errno
import gzip
import os
import secrets
import signal
import stat
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sfumato.arrays import Array, spans
from sfumato.columns.inputs.genotypes import is_from_variants

PathLike = str | os.PathLike[str]

_FORMULA = r"^(\s*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r])"
_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_ROWS_AT_ONCE = 100_000

# ADMIXTURE keeps its numbers this far from 0 and 1, and other programs take their logarithms.
_MARGIN, _DECIMALS = 1e-5, 6
_CELLS_AT_ONCE = 2**20


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffixes. It replaces `path` unless the block raises."""
    with replacing_together([path]) as (temporary,):
        yield temporary


@contextmanager
def replacing_together(
    paths: Sequence[PathLike], stale: Sequence[PathLike] = ()
) -> Iterator[list[Path]]:
    """Yield a temporary path for each path. Either all replace their targets, or none does.

    `stale` names files of an earlier run that this one does not write. They are deleted in the same
    step.
    """
    given = [Path(path).expanduser() for path in paths]
    with _exit_on_signals(), ExitStack() as stack:
        staged = [stack.enter_context(_temporary_for(path)) for path in given]
        yield staged
        moves = {old.resolve(): new for old, new in zip(given, staged, strict=True) if old != new}
        for temporary in moves.values():
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        if stale or len(moves) > 1:
            _swap(moves, [Path(path).expanduser() for path in stale])
        else:
            for target, temporary in moves.items():
                temporary.replace(target)


@contextmanager
def _temporary_for(given: Path) -> Iterator[Path]:
    """Yield a new file beside `given`, with its permissions, and delete it afterwards."""
    mode = None  # one stat call, since another run may be replacing the file
    with suppress(FileNotFoundError, NotADirectoryError):
        mode = given.stat().st_mode
    if mode and stat.S_ISDIR(mode):
        raise ValueError(f"{given} is a folder; give the name of a file.")
    if mode and not stat.S_ISREG(mode):  # a pipe or a device cannot be replaced
        yield given
        return
    target = given.resolve()
    if not target.parent.is_dir():
        raise ValueError(f"The folder {given.parent} does not exist.")
    if mode and not mode & 0o222:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(given))
    temporary = _hidden_sibling(target, given.name)
    try:
        temporary.touch(exist_ok=False)
        if mode:
            temporary.chmod(stat.S_IMODE(mode))
        yield temporary
    except OSError as error:
        if error.filename is None or Path(error.filename) == temporary:
            error.filename = str(given)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def _hidden_sibling(target: Path, name: str) -> Path:
    return target.with_name(f".{secrets.token_hex(6)}-{name[-100:]}")


def _swap(moves: dict[Path, Path], stale: list[Path]) -> None:
    """Move each temporary file to its target and delete the `stale` files, or undo everything.

    The earlier files are renamed first, which fails if one is locked, and restored on any error.
    """
    backups = {path: _hidden_sibling(path, path.name) for path in [*moves, *stale]}
    with _lock_folder(next(iter(backups)).parent):
        try:
            for path in filter(Path.is_file, backups):
                path.replace(backups[path])
            for target, temporary in moves.items():
                temporary.replace(target)
        except BaseException:
            for path, backup in backups.items():
                if backup.exists():
                    backup.replace(path)
                elif path in moves and not moves[path].exists():
                    path.unlink()
            raise
        with ExitStack() as stack:  # deletes them all, even if interrupted
            for backup in backups.values():
                stack.callback(backup.unlink, missing_ok=True)


@contextmanager
def _lock_folder(folder: Path) -> Iterator[None]:
    """Lock the folder where the file system allows it, so that concurrent runs take turns."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into SystemExit, so that temporary files are cleaned up."""
    with ExitStack() as stack:
        is_main_thread = threading.current_thread() is threading.main_thread()
        for name in ("SIGTERM", "SIGHUP") if is_main_thread else ():
            number = getattr(signal, name, None)  # Windows has no SIGHUP
            if number and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: sys.exit(128 + received))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def refuse_overwriting(inputs: Iterable[PathLike], outputs: Iterable[PathLike]) -> None:
    """Raise if an output is one of the inputs, under any name."""
    sources = [source for source in inputs if os.path.isfile(source)]
    for output in filter(os.path.isfile, outputs):
        if any(os.path.samefile(source, output) for source in sources):
            raise ValueError(f"The output {output} is also an input; choose another path.")


def check_table_path(path: PathLike) -> None:
    """Raise if the suffix is that of a format which `write_table` cannot write."""
    if Path(path).suffix.lower() in (".xlsx", ".xls", ".ods", ".npy", ".npz", ".json", ".zip"):
        raise ValueError(f"Cannot write {path}; use .csv, .tsv, .csv.gz or .parquet.")


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike) -> None:
    """Write a table, or its chunks in order, as the suffix says. "-" is CSV on standard output."""
    check_table_path(path)
    chunks = _arrow_chunks([table] if isinstance(table, pd.DataFrame) else table)
    name = os.fspath(path).lower()
    separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    if name == "-":
        sys.stdout.flush()
        _write_text(chunks, sys.stdout.buffer, separator)
        sys.stdout.buffer.flush()
        return
    with replacing(path) as temporary, temporary.open("wb") as file:
        if name.endswith(".parquet"):
            _write_parquet(chunks, file)
        elif name.endswith(".gz"):
            with gzip.GzipFile("", "wb", 3, file, mtime=0) as compressed:
                _write_text(chunks, compressed, separator)
        else:
            _write_text(chunks, file, separator)


def _arrow_chunks(frames: Iterable[pd.DataFrame]) -> Iterator[pa.Table]:
    for frame in frames:
        columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
        plain = [
            column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
            for column in columns
        ]
        yield pa.table(plain, names=[str(name) for name in frame.columns])


def _write_parquet(chunks: Iterator[pa.Table], file: Any) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(chunks, pa.table({}))
    while not len(first) and (following := next(chunks, None)) is not None:
        first = following  # an empty chunk may lack its types
    with ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for chunk in filter(len, chunks):
            writer.write_table(chunk.cast(first.schema))


def _write_text(chunks: Iterator[pa.Table], file: Any, separator: str) -> None:
    for number, chunk in enumerate(chunks):
        if number == 0:
            names = _format_cells(pa.array(chunk.column_names, pa.string())).to_pylist()
            file.write((separator.join(names) + "\n").encode())
        for batch in chunk.to_batches(_ROWS_AT_ONCE):
            if len(batch):
                lines = pc.binary_join_element_wise(*map(_format_cells, batch.columns), separator)
                file.write(("\n".join(lines.to_pylist()) + "\n").encode())


def _format_cells(column: pa.Array) -> pa.Array:
    """A column as quoted CSV text. A cell that looks like a formula gets a leading apostrophe."""
    if pa.types.is_floating(column.type):
        # A column of IDs with missing values is held as floats; Arrow would write 1.2345678901e+10.
        is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
        whole = column.cast(pa.int64(), safe=False).cast(pa.string())
        return pc.if_else(is_whole, whole, column.cast(pa.string())).fill_null("")
    text = column.cast(pa.string()).fill_null("")
    if pa.types.is_integer(column.type):
        return text
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
    )
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # Semicolons too: a spreadsheet that splits on them would find a new cell, and its formula.
    return pc.if_else(pc.match_substring_regex(text, r'[",;\t\r\n]'), quoted, text)


def write_q(model: Any, path: Path) -> None:
    """Write ADMIXTURE's .Q file: a line for each training row, with its proportions."""
    proportions = np.asarray(model.membership_, np.float64).clip(_MARGIN)
    _write_fractions(proportions / proportions.sum(axis=1, keepdims=True), path)


def write_p(model: Any, path: Path) -> None:
    """Write ADMIXTURE's .P file: a line for each variant, term or level of `profiles_`.

    For a genotype file, ADMIXTURE gives the frequency of the allele that sfumato does not count:
    the second in a .bim file.
    """
    profiles = model.profiles_.to_numpy().T
    if model.distribution_ == "multinomial":  # too small for six decimals
        np.savetxt(path, profiles, "%.6g", newline="\n")
        return
    if model.distribution_ == "binomial" and is_from_variants(model.columns_.codebook.file):
        profiles = 1 - profiles
    _write_fractions(np.nan_to_num(profiles, nan=0.5).clip(_MARGIN, 1 - _MARGIN), path)


def write_sources(model: Any, terms: list[str] | None, path: Path) -> None:
    """Write `profiles_` transposed, as a table with a column for each source."""
    profiles = model.profiles_.T
    labels = profiles.index.to_frame(index=False)
    labels = labels.set_axis(["column", "level"][: labels.shape[1]], axis=1)
    if terms:
        labels["column"] = np.array(terms, object)[labels["column"]]
    sources = {
        f"source_{source}": profile.to_numpy(np.float32) for source, profile in profiles.items()
    }
    write_table(labels.astype(str).assign(**sources), path)


def _write_fractions(values: Array, path: Path) -> None:
    """Write numbers in [0, 1] as "%.6f" would, but vectorised, for millions of variants."""
    powers = 10 ** np.arange(_DECIMALS, -1, -1, dtype=np.int32)
    with path.open("wb") as file:
        for rows in spans(len(values), _CELLS_AT_ONCE // values.shape[1] + 1):
            whole = np.rint(values[rows] * powers[0]).astype(np.int32)
            digits = (whole[..., None] // powers % 10 + ord("0")).astype(np.uint8)
            cells = np.insert(digits, [1, len(powers)], [ord("."), ord(" ")], axis=2)
            cells[:, -1, -1] = ord("\n")
            file.write(cells.tobytes())
