"""The folder of a fit: its name, its files, and what becomes of those of an earlier fit.

The workbook of tables that `sfumato fit` writes beside the report.
"""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from filecmp import cmp
from itertools import chain, count
from pathlib import Path
from typing import Any

from sfumato.analysis.crosstabs.tabulation import choose_columns, tabulate
from sfumato.analysis.names import shown_names
from sfumato.cli.admixture import earlier_proportions
from sfumato.cli.arguments import (
    FitArguments,
)
from sfumato.cli.solutions import (
    SOLUTIONS,
    earlier_solutions,
    solution_paths,
)
from sfumato.columns.encoding.table import EncodedTable
from sfumato.files.pieces.partitioned import input_files
from sfumato.files.writing import PathLike, refuse_overwriting, replacing_together
from sfumato.report.excel.tables import is_another_workbook, write_tables

FILES = {"memberships": "memberships.csv", "model": "model.npz", "report": "report.html"}
SHORT_FILES = {"short_form": "short.npz", "workbook": "typing.xlsx"}
# Windows forbids these, or a shell would take them for a pattern.
_NOT_IN_NAMES = re.compile(r'[<>:"/\\|?*\[\]\x00-\x1f]+')
_DEVICE_NAME = re.compile(r"^(con|prn|aux|nul|com\d|lpt\d) *\.", re.IGNORECASE)

_NAME = "tables.xlsx"


def default_folder(data: PathLike) -> Path:
    """NAME-clusters, under a name that every system allows."""
    stem = Path(Path(data).name.removesuffix(".gz")).stem
    stem = _DEVICE_NAME.sub(r"\1-", _NOT_IN_NAMES.sub("-", stem)).strip("-_. ")
    return Path(
        f"{stem.encode(errors='ignore')[:200].decode(errors='ignore') or 'sfumato'}-clusters"
    )


def output_paths(
    data: PathLike, output: str | None, settings: FitArguments, numbers: list[int]
) -> dict[str, Path]:
    """The files to write, checked before the work starts."""
    folder = Path(output).expanduser() if output else default_folder(data)
    deepest = folder / SOLUTIONS if numbers else folder
    existing = next(path for path in (deepest, folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"{existing} is a file, but -o needs a folder.")
    if not os.access(existing, os.W_OK):
        raise ValueError(f"The folder {existing} cannot be written to; choose another with -o.")
    paths = {role: folder / name for role, name in FILES.items()}
    paths |= solution_paths(folder, numbers)
    replaced = [*paths.values(), *earlier_tables(folder), *earlier_solutions(folder)]
    replaced += earlier_proportions(folder)
    inputs = [*input_files(data), settings.terms, settings.order_by, settings.known]
    refuse_overwriting(filter(None, inputs), replaced)
    if settings.no_report:
        del paths["report"]
    return paths


@contextmanager
def staging(paths: dict[str, Path]) -> Iterator[dict[str, Path]]:
    """No earlier file is replaced until all the new ones are complete."""
    folder = paths["model"].parent
    for parent in {path.parent for path in paths.values()}:
        parent.mkdir(parents=True, exist_ok=True)
    solutions = earlier_solutions(folder)
    earlier = [*(folder / name for name in FILES.values()), *earlier_tables(folder), *solutions]
    earlier += earlier_proportions(folder)
    stale = [path for path in earlier if path not in paths.values()]
    with replacing_together(list(paths.values()), stale) as temporaries:
        yield dict(zip(paths, temporaries, strict=True))
        for own in folder, folder / SOLUTIONS:
            _retire_short_form(own, dict(zip(paths.values(), temporaries, strict=True)))
    if solutions:
        with suppress(OSError):  # unless it is empty now
            (folder / SOLUTIONS).rmdir()


def _retire_short_form(folder: Path, written: dict[Path, Path]) -> None:
    """It types into the earlier model's clusters, unless the same fit was only run again."""
    if not (folder / SHORT_FILES["short_form"]).is_file():
        return
    models = [*folder.glob("model.npz"), *folder.glob("model-*.npz")]
    if not (models and all(own in written and cmp(own, written[own], False) for own in models)):
        paths = [folder / name for name in SHORT_FILES.values()]
        set_aside(paths, "The short form is of the earlier model; run `sfumato shorten` again.")


def set_aside(paths: list[Path], reason: str) -> None:
    """Into a new folder beside them: a form may be in use, and a workbook may hold answers."""
    names = chain(["earlier"], map("earlier-{}".format, count(2)))
    folder = next(own for name in names if not (own := paths[0].with_name(name)).exists())
    folder.mkdir()
    # The workbook comes last in `paths`, and goes first since it may be open and so locked.
    moved = [own.rename(folder / own.name).name for own in reversed(paths) if own.is_file()]
    warnings.warn(f"{reason} Moved {' and '.join(moved)} to {folder}.", stacklevel=1)


def tables_path(table: EncodedTable, folder: Path) -> dict[str, Path]:
    """None for a matrix without names, or for genotypes or word counts with nothing beside them."""
    names, path = table.original.names, folder / _NAME
    if names is None or choose_columns(table.columns, names)[0] is None:
        return {}
    if is_another_workbook(path):
        message = f"No tables were written: {path} is not from sfumato. Move it, or change -o."
        warnings.warn(message, stacklevel=1)
        return {}
    return {"tables": path}


def earlier_tables(folder: Path) -> list[Path]:
    return [] if is_another_workbook(folder / _NAME) else [folder / _NAME]


def write_fit_tables(model: Any, table: EncodedTable, findings: Any, path: Path) -> None:
    """Until the clusters are named, the headings carry the report's suggestions."""
    names = shown_names(model, getattr(findings, "description", None))
    write_tables(tabulate(model, table, names, anonymous=findings.anonymous), path)
