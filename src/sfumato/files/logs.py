"""Read a log, from files or from a table, and make a row for each ID."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from sfumato.columns.codebook import (
    FRAME_OF_TEXT,
    Aggregation,
    Codebook,
    FileInfo,
    attached_codebook,
)
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.inputs.partitions import each, open_table
from sfumato.columns.logs.lines import Lines, encode_piece, join_pieces
from sfumato.columns.logs.rows import aggregate_lines
from sfumato.columns.logs.window import parse_as_of
from sfumato.columns.parsing.cells import CodedText
from sfumato.engines.threads import parallel_map, running
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.cell_counts import pieces_of
from sfumato.files.pieces.folders import is_partitioned, list_files
from sfumato.files.source import Source, format_of
from sfumato.files.writing import PathLike
from sfumato.wording import listed, spelled

_COLUMN_OPTIONS = "per", "items", "amount", "date"
_PLAIN_OPTIONS = "format", "decimal", "date_order", "like", "log"  # none of them changes a cell


def plan_for(like: Codebook | None, as_of: Any, **named: str | None) -> Aggregation | None:
    """What the user `named`, over what an earlier table or a model says. None for no log."""
    given = {option: name for option, name in named.items() if name is not None}
    fitted, as_of = like.file.aggregation if like else None, parse_as_of(as_of)
    if fitted is None and "per" not in given:
        if given or as_of:
            raise ValueError(
                f"{spelled(next(iter(given), 'as_of'))} applies to a log. Name the column of its "
                f"customers, patients or users in {spelled('per')}."
            )
        return None
    for option in given if fitted else ():
        if getattr(fitted, option) is None:
            raise ValueError(f"The model was fitted without {spelled(option)}. Leave it out.")
    fields: dict[str, Any] = {option: str(name) for option, name in given.items()}
    plan = (fitted or Aggregation(fields["per"]))._replace(**fields, as_of=as_of)
    if as_of and plan.date is None:
        raise ValueError(f"{spelled('as_of')} needs the dates' column in {spelled('date')}.")
    return plan


def read_log(
    location: PathLike, options: ReadOptions, distribute: bool, read: Callable[..., Any]
) -> Any:
    """Aggregate the log at `location`. `read(location, options)` gives the lines of any format."""
    plan, earlier = options.log, (options.like or Codebook()).file
    assert plan is not None
    if not distribute and _is_plain_parquet(location, options):
        return _aggregate_parquet(location, options, plan)
    # No rule may take a return of -1 for a missing code, or "salt, fine" for two items.
    options = replace(
        options,
        log=None,
        like=None,
        decimal=options.decimal or earlier.decimal,
        date_order=options.date_order or earlier.date_order,
        as_typed=[*options.as_typed, *filter(None, [plan.per, plan.items, plan.date])],
        numeric=[*options.numeric, *filter(None, [plan.amount])],
        keep=[*options.keep, *plan.columns],
    )
    try:
        table = read(location, options)
    except ValueError as error:
        raise ValueError(_in_words_of_plan(str(error), plan)) from None
    return aggregate_table(table, plan)


def aggregate_table(table: Any, plan: Aggregation, earlier: FileInfo | None = None) -> Any:
    """Aggregate a frame, whose partitions are encoded where they are."""
    read = attached_codebook(table) or Codebook(file=FRAME_OF_TEXT)
    if earlier and not read.file.date_order:
        read = replace(read, file=read.file._replace(date_order=earlier.date_order))
    opened = open_table(table)
    if opened.names is None or opened.sparse:
        raise ValueError(f"{spelled('per')} needs a table with named columns, not a matrix.")
    plan = _with_names(plan, list(map(str, opened.names)))
    with running():
        frames = each(opened.parts, attrgetter("table"))
        pieces = each(frames, encode_piece, plan, read.file).gather()
    pieces[:] = [piece for piece in pieces if piece is not None]
    return _aggregate_pieces(pieces, plan, read)


def _is_plain_parquet(location: PathLike, options: ReadOptions) -> bool:
    """Whether the cells are typed already, and no option asks to read them otherwise."""
    if any(value for name, value in vars(options).items() if name not in _PLAIN_OPTIONS):
        return False
    if not (is_partitioned(location) or Path(location).expanduser().is_file()):
        return False
    return all(format_of(Source(x.name, x)) == "parquet" for x in list_files(location))


def _aggregate_parquet(location: PathLike, options: ReadOptions, plan: Aggregation) -> Any:
    """Straight from Arrow's columns, without the pass in which `read_partitions` finds kinds."""
    pieces, earlier = pieces_of(location, options), (options.like or Codebook()).file
    file = FileInfo(Path(location).absolute().name, "parquet", decimal=options.decimal)
    file = file._replace(date_order=options.date_order or earlier.date_order)
    plan = _with_names(plan, pieces[0].names()) if pieces else plan

    def encode(piece: Any) -> Lines:
        if absent := [name for name in plan.columns if name not in piece.names()]:
            raise ValueError(f"{piece.path.name} lacks the columns {listed(absent)}.")
        columns: dict[str, Any] = {}
        for grid, _ in piece.grids():
            columns |= dict(zip(grid.names, map(_as_arrow, grid.columns), strict=True))
        return encode_piece(plan, file, columns)

    with running():
        return _aggregate_pieces(list(parallel_map(encode, pieces)), plan, Codebook(file=file))


def _as_arrow(column: Any) -> Any:
    """The names of folders, as in year=2026, come as `CodedText`."""
    if isinstance(column, CodedText):
        return pa.array(pd.Categorical.from_codes(column.codes, pd.Index(column.labels)))
    return column


def _aggregate_pieces(pieces: list[Lines], plan: Aggregation, read: Codebook) -> Any:
    if not pieces:
        raise ValueError("The log has no lines.")
    lines = join_pieces(pieces, plan)
    pa.default_memory_pool().release_unused()
    return aggregate_lines(lines, plan, read)


def _with_names(plan: Aggregation, names: Sequence[str]) -> Aggregation:
    """The plan with its columns' names as the log spells them."""
    found: dict[str, Any] = {}
    for option in _COLUMN_OPTIONS:
        if (pattern := getattr(plan, option)) is None:
            continue
        found[option], *others = match_columns([pattern], names, spelled(option))
        if others:
            raise ValueError(f"{spelled(option, pattern)} matches several columns; name one.")
    if len(set(found.values())) < len(found):
        raise ValueError(f"Each of {listed(list(found))} needs a column of its own.")
    return plan._replace(**found)


def _in_words_of_plan(message: str, plan: Aggregation) -> str:
    """The reader names its own option for a column that is not there."""
    for option in _COLUMN_OPTIONS:
        _, found, rest = message.partition(f" names {getattr(plan, option)!r}, but")
        if found:
            return spelled(option) + found + rest
    return message
