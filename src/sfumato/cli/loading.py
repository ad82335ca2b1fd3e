"""Read the input as the command line's options say, locally or on a Dask cluster."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sfumato.cli.arguments import ColumnArguments, FileArguments, RunArguments
from sfumato.columns.codebook import Codebook, attached_codebook
from sfumato.columns.inputs.containers import gene_names, is_anndata
from sfumato.columns.inputs.distances import starts_with_header
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.columns.inputs.items import ItemTable
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.inputs.partitions import PartitionedTable, open_table
from sfumato.columns.inputs.where import chosen_rows
from sfumato.columns.options import ColumnOptions
from sfumato.files.codebook_file import read_codebook
from sfumato.files.logs import plan_for
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.partitioned import read_any, reads_in_pieces, require_dask
from sfumato.files.writing import PathLike

_CONNECT_SECONDS = 10


def load_table(
    data: PathLike,
    file: FileArguments,
    columns: ColumnArguments,
    options: ColumnOptions,
    run: RunArguments | None = None,
) -> tuple[Any, ColumnOptions]:
    """The table or matrix, and the method's `options` updated with the user's column options."""
    if options.distances:  # a distance of 99 is no missing code
        columns = replace(columns, keep=["*"])
    reading = read_options(file, columns)
    table = read_any(data, reading, distribute=bool(run and run.scheduler))
    if options.distances and reading.header_rows is None and starts_with_header(table):
        table = read_any(data, replace(reading, header_rows=1), distribute=False)
    if isinstance(table, ItemTable):
        table, given = _item_options(table, columns)
    elif is_anndata(table):
        refuse_table_options(file, columns)
        given = _table_options(table, file, columns)
    elif not hasattr(table, "columns"):
        given = _matrix_options(table, file, columns)
    else:
        given = _table_options(table, file, columns)
    if isinstance(table, GenotypeTable):  # allele counts have no categorical dtype
        given["categorical"] = match_columns(reading.categorical, [*table.columns], "--categorical")
    given = {name: named or None for name, named in given.items()}
    # Screen out IDs for every method, though only the default one does so in Python.
    if not hasattr(table, "iloc"):  # a frame has been through the codebook already
        given["codebook"] = reading.codebook
    return table, replace(options, screen=True, keep_constants=not options.screen, **given)


def open_selected_rows(
    table: Any, file: FileArguments, whole: bool = False, weight: str | None = None
) -> PartitionedTable:
    """The rows that --where selects, weighted by the column called `weight` if that is given."""
    if is_anndata(table):
        refuse_table_options(file)
    chosen = chosen_rows(open_table(table, whole=whole), file.where or ())
    return chosen if weight is None else chosen.weighted_by_name(weight)


def read_options(
    file: FileArguments, columns: ColumnArguments | None = None, like: Codebook | None = None
) -> ReadOptions:
    columns = columns or ColumnArguments()
    if file.no_header and file.header_rows:
        raise ValueError(f"--no-header contradicts --header-rows {file.header_rows}.")
    missing: dict[str, list[str]] = {}
    for entry in file.missing or ():
        column, _, mark = entry.rpartition("=")
        missing.setdefault(column or "*", []).append(mark)
    # Columns that are left out stay text, so that an ambiguous cell in one cannot stop the run.
    as_typed = [*(file.id or ()), *(columns.ignore or ()), *(columns.as_typed or ())]
    return ReadOptions(
        format=file.format,
        encoding=file.encoding,
        separator=file.separator,
        sheet=file.sheet,
        skip_rows=file.skip_rows,
        header_rows=0 if file.no_header else file.header_rows,
        decimal=file.decimal,
        date_order=file.date_order,
        missing=missing,
        categorical=_patterns(columns.categorical),
        ordinal=dict(map(_parse_order, columns.ordinal or ())),
        numeric=[*(columns.numeric or ()), *filter(None, [columns.weight])],
        as_typed=as_typed,
        ticks=columns.ticks or (),
        multi=columns.multi or (),
        text=file.text or (),
        keep=_patterns(columns.keep),
        transpose=file.transpose,
        like=like,
        codebook=read_codebook(file.codebook),
        log=plan_for(
            like, file.as_of, per=file.per, items=file.items, amount=file.amount, date=file.date
        ),
    )


def _patterns(names: Sequence[str] | None) -> list[str]:
    return ["*" if name == "all" else name for name in names or ()]


def _parse_order(entry: str) -> tuple[str, list[str]]:
    column, _, levels = entry.partition("=")
    order = next(csv.reader([levels], skipinitialspace=True), [])
    if not column or len(order) < 2:
        raise ValueError(f"--ordinal is {entry!r}; write it as 'size=small,medium,large'.")
    return column, order


def check_run(data: PathLike, run: RunArguments, method: str | None = None) -> None:
    """Refuse, before any row is read, what cannot be done on input that is read in pieces."""
    if not reads_in_pieces(data, distribute=run.scheduler is not None):
        return
    if data == "-":
        raise ValueError("Workers cannot read standard input; give --scheduler files instead.")
    if run.device != "cpu":
        raise ValueError(f"Input in pieces runs on CPUs; leave out --device {run.device}.")
    if method == "spectral":
        raise ValueError(
            "--method spectral needs all rows in memory at once, so it cannot be distributed. "
            "Choose another method, or give one file."
        )


def _table_options(table: Any, file: FileArguments, columns: ColumnArguments) -> dict[str, Any]:
    """The columns that the options name for each role. Their types were set on reading."""
    names = gene_names(table) if is_anndata(table) else list(table.columns)
    codebook = attached_codebook(table)

    def named(patterns: Sequence[str] | None, option: str) -> list[str]:
        return match_columns(patterns or (), names, option, codebook)

    declared = [name for name in columns.categorical or () if name != "all"]
    declared += [_parse_order(entry)[0] for entry in columns.ordinal or ()]
    weight = named([columns.weight] if columns.weight else (), "--weight")
    if len(weight) > 1:
        raise ValueError(f"--weight {columns.weight!r} matches several columns; name one.")
    return {
        "basis": named(columns.basis, "--basis"),
        "ids": named(file.id, "--id"),
        "ignore": named(columns.ignore, "--ignore"),
        "keep": named(_patterns(columns.keep), "--keep") + named(declared, "--categorical"),
        "weight": weight,
    }


def _item_options(table: ItemTable, columns: ColumnArguments) -> tuple[ItemTable, dict[str, Any]]:
    """--ignore names items, or columns that would describe the rows."""
    if columns.basis or columns.weight:
        raise ValueError(
            "Rows of items are clustered on all their items, unweighted. Leave out --basis and "
            "--weight, or leave out --items to cluster on recency, frequency and total."
        )
    ignored = match_columns(columns.ignore or (), [*table.columns, *table.summary], "--ignore")
    table = replace(table, summary=table.summary.drop(columns=ignored, errors="ignore"))
    return table, {"ignore": [name for name in ignored if name in table.columns]}


def refuse_table_options(file: FileArguments, columns: ColumnArguments | None = None) -> None:
    table_only = "id", "missing", "ordinal", "numeric", "as_typed", "ticks", "multi", "text"
    for option in *table_only, "weight":
        if getattr(file, option, None) or getattr(columns, option, None):
            raise ValueError(f"--{option.replace('_', '-')} applies to tables, not to a matrix.")


def _matrix_options(matrix: Any, file: FileArguments, columns: ColumnArguments) -> dict[str, Any]:
    refuse_table_options(file, columns)

    def positions(texts: Sequence[str] | None, option: str) -> list[int]:
        for text in texts or ():
            if not (text.isdecimal() and int(text) < matrix.shape[1]):
                raise ValueError(
                    f"{option} is {text!r}, but a matrix's columns are known by their positions, "
                    f"here 0 to {matrix.shape[1] - 1}."
                )
        return [int(text) for text in texts or ()]

    everything = columns.categorical == ["all"]
    return {
        "basis": positions(columns.basis, "--basis"),
        "ignore": positions(columns.ignore, "--ignore"),
        "keep": positions(columns.keep, "--keep"),
        "categorical": "all" if everything else positions(columns.categorical, "--categorical"),
    }


@contextmanager
def dask_client(address: str | None) -> Iterator[None]:
    """Send the block's work on partitions to the Dask scheduler at `address`, if given."""
    if address is None:
        yield
        return
    require_dask()
    from distributed import KilledWorker

    with _connect(address) as client:
        if not client.nthreads():
            raise ValueError(
                f"The scheduler at {address} has no workers. Start one with: dask worker {address}"
            )
        try:
            yield
        except KilledWorker as error:
            raise ValueError(
                "Several workers died on the same piece of the input, most likely short of memory. "
                "Raise their --memory-limit, or save the files with smaller row groups."
            ) from error


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at --scheduler {address!r}. Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
