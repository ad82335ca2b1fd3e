"""Printing to the terminal. Users' text is shown as text, never as control codes."""

import json
import math
import re
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_MOST_NOTES = 8

Progress = Callable[[str, int, int], None]


def escaped(text: str) -> str:
    """Control characters and direction overrides as visible escapes."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(*lines: str, stream: TextIO | None = None) -> None:
    """Print the lines, with escapes for control codes and for what the stream cannot encode."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    for line in lines:
        print(escaped(line).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def complain(*lines: str) -> None:
    say(*lines, stream=sys.stderr)


def say_json(content: Any) -> None:
    print(json.dumps(_to_json_types(content), indent=2, allow_nan=False, default=str))


def _to_json_types(value: Any) -> Any:
    """The value in types that JSON has, with None for NaN and infinity."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_types(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def note_lines(notes: Sequence[str], prefix: str = "Note: ") -> list[str]:
    lines = [prefix + note for note in notes[:_MOST_NOTES]]
    if len(notes) > _MOST_NOTES:
        lines.append(f"{prefix}{len(notes) - _MOST_NOTES:,} more; --json lists them all.")
    return lines


def aligned(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Rows as lines of padded cells. On a terminal the last cell wraps within its column."""
    from rich.cells import cell_len

    cells = [[escaped(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        paddings = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [
            padding + cell if place in right else cell + padding
            for place, (cell, padding) in enumerate(zip(row, paddings, strict=True))
        ]
        lines += _wrapped("".join(cell + "  " for cell in padded[:-1]), padded[-1].rstrip())
    return lines


def _wrapped(start: str, last_cell: str) -> list[str]:
    from textwrap import wrap

    room = shutil.get_terminal_size().columns - len(start)
    parts = (
        wrap(last_cell, room)
        if sys.stdout.isatty() and 25 <= room < len(last_cell)
        else [last_cell]
    )
    return [(start + parts[0]).rstrip(), *(" " * len(start) + part for part in parts[1:])]


@contextmanager
def progress(quiet: bool = False) -> Iterator[Progress]:
    """Yield `show(stage, done, total)`, which draws a bar if standard error is a terminal."""
    if quiet or not sys.stderr.isatty():
        yield lambda stage, done, total: None
        return
    from rich import progress as bars
    from rich.console import Console

    stage_column = bars.TextColumn("{task.description}", markup=False)
    parts = bars.SpinnerColumn("line"), stage_column, bars.BarColumn(), bars.TimeElapsedColumn()
    console = Console(stderr=True)
    with bars.Progress(*parts, console=console, transient=True, redirect_stdout=False) as display:
        task = display.add_task("starting", total=None)

        def show(stage: str, done: int, total: int) -> None:
            # A bar that fills up would stop the clock, though more stages follow.
            display.update(task, description=escaped(stage), completed=done, total=total + 1)

        yield show


@contextmanager
def collected_warnings() -> Iterator[list[Warning]]:
    """Yield a list that holds, after the block, each distinct warning meant for users."""
    distinct: list[Warning] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        yield distinct
    messages = [record.message for record in caught if isinstance(record.message, Warning)]
    distinct += {str(message): message for message in messages}.values()
