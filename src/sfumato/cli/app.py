"""The commands and their exit codes. Each command loads its libraries only when it runs."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option

import sfumato
from sfumato.cli.arguments import (
    AsJson,
    ColumnArguments,
    FileArguments,
    FitArguments,
    RunArguments,
    with_groups,
)
from sfumato.cli.help import GroupedHelp
from sfumato.cli.startup import importing, owning_process
from sfumato.cli.terminal import complain

app = typer.Typer(
    help="Soft clustering of tables: surveys, genotypes, word counts and mixed data.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
Data = Annotated[
    list[str],
    Argument(
        metavar="DATA",
        help="A table or matrix; several Parquet or CSV files, or their folder; a PLINK .bed "
        "file; or - for standard input.",
    ),
]
Folder = Annotated[str, Argument(metavar="FOLDER", help="The folder of a fit.")]
OtherFolder = Annotated[
    str | None,
    Option("-o", "--output", metavar="FOLDER", help="Write here; FOLDER stays as it is."),
]


def _location(names: list[str]) -> Any:
    """The DATA arguments as one input."""
    from sfumato.files.pieces.folders import FileList

    return names[0] if len(names) == 1 else FileList(names)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"sfumato {sfumato.__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command(cls=GroupedHelp)
@with_groups
def inspect(
    data: Data,
    *,
    output: Annotated[
        str | None,
        Option("-o", "--output", metavar="FILE", help="Write a codebook: .xlsx or .csv."),
    ] = None,
    list_all: Annotated[bool, Option("--all", help="List every column of a wide table.")] = False,
    as_json: AsJson = False,
    columns: ColumnArguments,
    file: FileArguments,
) -> None:
    """Show how each column will be read.

    To overrule a guess, write the codebook with -o, edit it, and give it as --codebook.
    """
    with importing():
        from sfumato.cli.inspect import run_inspect

    run_inspect(_location(data), output, file, columns, list_all, as_json)


@app.command(cls=GroupedHelp)
@with_groups
def fit(
    context: typer.Context,
    data: Data,
    *,
    output: Annotated[
        str | None,
        Option("-o", "--output", metavar="FOLDER", help="By default NAME-clusters for NAME.csv."),
    ] = None,
    settings: FitArguments,
    as_json: AsJson = False,
    columns: ColumnArguments,
    file: FileArguments,
    run: RunArguments,
) -> None:
    """Cluster the rows and explain the clusters.

    Writes memberships.csv, model.npz, report.html, tables.xlsx, findings.json and
    sfumato-options.json. With several numbers of clusters, as in -k 3-7, the folder solutions
    holds the memberships and model of each. Options that name a column can be repeated.
    """
    with importing():
        from sfumato.cli.fit import run_fit

    run_fit(_location(data), output, file, columns, settings, run, as_json, words=context.obj)


@app.command(cls=GroupedHelp)
@with_groups
def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="A model.npz, or its folder.")],
    data: Data,
    *,
    output: Annotated[
        str,
        Option(
            "-o",
            "--output",
            metavar="FILE",
            help=".csv, .tsv, .csv.gz, .parquet, .xlsx, .sav, .dta or -.",
        ),
    ] = "-",
    append: Annotated[
        bool, Option("--append", help="Keep every input column, with its codes and labels.")
    ] = False,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="Weights for the shares; by default the model's.")
    ] = None,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Compare every row, though the fit had --where.")
    ] = False,
    allow_changes: Annotated[
        bool, Option("--allow-changes", help="Score a blank, reworded or out-of-range column.")
    ] = False,
    as_json: AsJson = False,
    file: FileArguments,
    run: RunArguments,
) -> None:
    """Score new rows with a saved model."""
    with importing():
        from sfumato.cli.predict import run_predict

    run_predict(
        model, _location(data), output, file, run, as_json, allow_changes, weight, all_rows, append
    )


@app.command(cls=GroupedHelp)
def name(
    model: Annotated[str, Argument(metavar="MODEL", help="The folder of a fit, or a model.npz.")],
    names: Annotated[
        list[str] | None,
        Argument(metavar="[NAME]...", help="One for each cluster in order, or some as 2=NAME."),
    ] = None,
    *,
    clear: Annotated[bool, Option("--clear", help="Take the names away.")] = False,
    as_json: AsJson = False,
) -> None:
    """Name the clusters, in the model, the memberships, the report and the tables.

    The data is not needed. Without names, it lists those that are set.
    """
    with importing():
        from sfumato.cli.name import run_name

    run_name(model, names or [], clear, as_json)


@app.command(cls=GroupedHelp)
@with_groups
def shorten(
    model: Annotated[str, Argument(metavar="MODEL", help="A model.npz, or its folder.")],
    data: Data,
    *,
    questions: Annotated[
        int, Option("-n", "--questions", metavar="N", help="How many to keep.", min=1, max=50)
    ] = 6,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FOLDER", help="By default the model's.")
    ] = None,
    candidates: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Choose among these; by default the basis.")
    ] = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="Row weights; by default the model's column.")
    ] = None,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Use every row, though the fit had --where.")
    ] = False,
    workbook_rows: Annotated[
        int, Option(metavar="N", help="Rows to paste answers into.", min=1, max=20_000)
    ] = 1000,
    seed: Annotated[int, Option(metavar="N", help="One seed gives one result.", min=0)] = 0,
    anonymous: Annotated[
        bool, Option("--anonymous", help="A workbook to pass on; the default after such a fit.")
    ] = False,
    as_json: AsJson = False,
    file: FileArguments,
) -> None:
    """Find the few questions that best recover the clusters.

    Writes short.npz, with which `sfumato predict` scores files that hold only those questions,
    and typing.xlsx, whose formulas do the same.
    """
    with importing():
        from sfumato.cli.shorten import run_shorten

    choices = {
        "n_questions": questions,
        "candidates": candidates or None,
        "random_state": seed,
        "anonymous": anonymous,
    }
    run_shorten(
        model, _location(data), output, file, as_json, weight, all_rows, workbook_rows, **choices
    )


@app.command(cls=GroupedHelp)
@with_groups
def split(
    context: typer.Context,
    folder: Folder,
    words: Annotated[
        list[str], Argument(metavar="DATA CLUSTER...", help="The fit's data, and what to split.")
    ],
    *,
    parts: Annotated[
        str, Option("-k", "--clusters", metavar="N", help="The number of parts of each.")
    ] = "auto",
    output: OtherFolder = None,
    as_json: AsJson = False,
    run: RunArguments,
) -> None:
    """Open clusters, each with axes and weights of its own.

    The largest part keeps the number, and the others come last. All other clusters keep their
    numbers, names and memberships. The folder's files are written again.
    """
    with importing():
        from sfumato.cli.steering import Request, run_split

    run_split(Request.of(folder, words, output, run, as_json, context.obj), parts)


@app.command(cls=GroupedHelp)
@with_groups
def merge(
    context: typer.Context,
    folder: Folder,
    words: Annotated[
        list[str], Argument(metavar="DATA CLUSTER...", help="The fit's data, and what to join.")
    ],
    *,
    output: OtherFolder = None,
    as_json: AsJson = False,
    run: RunArguments,
) -> None:
    """Join clusters into one, under the lowest of their numbers.

    The others keep their order, names and memberships. The folder's files are written again.
    """
    with importing():
        from sfumato.cli.steering import Request, run_merge

    run_merge(Request.of(folder, words, output, run, as_json, context.obj))


@app.command(cls=GroupedHelp)
@with_groups
def choose(
    context: typer.Context,
    folder: Folder,
    words: Annotated[
        list[str], Argument(metavar="DATA N", help="The fit's data, and a number of clusters.")
    ],
    *,
    output: OtherFolder = None,
    as_json: AsJson = False,
    run: RunArguments,
) -> None:
    """Adopt one of the solutions that a fit with -k 3-7 compared.

    Its clusters keep the numbers that the comparison showed. The folder's files are written again.
    """
    with importing():
        from sfumato.cli.steering import Request, run_choose

    run_choose(Request.of(folder, words, output, run, as_json, context.obj))


def main(words: Sequence[str] | None = None) -> int:
    """Run a command line. Returns 0, 1 for bad input, 2 for bad usage, or 130 after Ctrl-C.

    Without `words` it takes `sys.argv`, and the process should then end.
    """
    if words is None:
        with owning_process():
            return main(sys.argv[1:])
    words = list(words)
    try:
        app(words, prog_name="sfumato", obj=words)
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if os.environ.get("SFUMATO_DEBUG"):
            raise
        complain(f"Error: {_error_message(error)}")
        return 1
    return 0


def _error_message(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "Out of memory. Give a folder of smaller files, which is read piece by piece."
    if isinstance(error, ValueError | OSError | ImportError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error}. Set SFUMATO_DEBUG=1 to see where."
