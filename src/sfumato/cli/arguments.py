"""The options of the commands, in groups. Imports stay light, so that `--help` is quick."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from sfumato.files.formats import FORMATS

ESTIMATORS = {
    "weighted": "WeightedKernelFCM",
    "fcm": "FCM",
    "kernel": "KernelFCM",
    "pfcm": "PFCM",
    "ikfcm": "IKFCM",
    "intuitionistic": "IntuitionisticFCM",
    "kmodes": "FuzzyKModes",
    "lca": "LatentClass",
    "admixture": "Admixture",
    "gk": "GustafsonKessel",
    "spectral": "NJWSpectral",
}
Method = StrEnum("Method", list(ESTIMATORS))  # type: ignore[misc]

Text = str | None
Texts = list[str] | None
AsJson = Annotated[bool, Option("--json", help="Print one JSON object, for scripts.")]


def _option(metavar: str, help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, metavar=metavar, help=help, show_default=False, **settings)


@dataclass(frozen=True)
class FileArguments:
    """How the file is laid out."""

    codebook: Annotated[Text, _option("FILE", "An edited codebook, from inspect -o.")] = None
    format: Annotated[Text, _option("NAME", f"One of {', '.join(FORMATS)}.")] = None
    sheet: Annotated[Text, _option("NAME", "A sheet's name, or its number from 1.")] = None
    separator: Annotated[Text, _option("CHAR", "Between cells; also 'tab' or 'space'.")] = None
    encoding: Annotated[Text, _option("NAME", "Such as utf-8 or cp1252.")] = None
    skip_rows: Annotated[int | None, _option("N", "Rows above the header.", min=0)] = None
    header_rows: Annotated[int | None, _option("N", "Rows in the header.", min=0)] = None
    no_header: Annotated[bool, Option("--no-header", help="The first row is data.")] = False
    decimal: Annotated[Text, _option("MARK", "'.' or ',': settles 1,234.")] = None
    date_order: Annotated[Text, _option("ORDER", "dmy or mdy: settles 01/02/2024.")] = None
    missing: Annotated[Texts, _option("[COLUMN=]MARK", "A further mark of a missing cell.")] = None
    id: Annotated[Texts, _option("COLUMN", "An ID: left out, and copied to the result.")] = None
    where: Annotated[Texts, _option("COLUMN=VALUE", "Use these rows only; also !=.")] = None
    text: Annotated[Texts, _option("COLUMN", "Documents, to cluster by their words.")] = None
    transpose: Annotated[bool, Option("--transpose", help="Swap rows and columns.")] = False
    per: Annotated[Text, _option("COLUMN", "Make a row for each customer or other ID.")] = None
    items: Annotated[Text, _option("COLUMN", "Cluster the IDs by these products or codes.")] = None
    amount: Annotated[Text, _option("COLUMN", "Add this up; a negative one is a return.")] = None
    date: Annotated[Text, _option("COLUMN", "The lines' dates, for recency and frequency.")] = None
    as_of: Annotated[Text, _option("YYYY-MM-DD", "The last day; by default the log's.")] = None


@dataclass(frozen=True)
class ColumnArguments:
    """What the columns mean."""

    basis: Annotated[Texts, _option("COLUMN", "Cluster on these, and describe the rest.")] = None
    ignore: Annotated[Texts, _option("COLUMN", "Leave a column out; * matches any text.")] = None
    keep: Annotated[Texts, _option("COLUMN", "Use a column and its cells as they are.")] = None
    categorical: Annotated[Texts, _option("COLUMN", "Read as unordered labels; or 'all'.")] = None
    ordinal: Annotated[Texts, _option("COLUMN=A,B,C", "Read as levels in this order.")] = None
    numeric: Annotated[Texts, _option("COLUMN", "Read as numbers.")] = None
    as_typed: Annotated[Texts, _option("COLUMN", "Merge no spellings; only blank is missing.")] = (
        None
    )
    ticks: Annotated[Texts, _option("COLUMN", "A tick box: blank means not ticked.")] = None
    multi: Annotated[Texts, _option("COLUMN", "Several options in a cell, as in bus;tram.")] = None
    weight: Annotated[Text, _option("COLUMN", "The column of row weights.")] = None


@dataclass(frozen=True)
class FitArguments:
    """The method and its settings."""

    clusters: Annotated[
        str, Option("-k", "--clusters", metavar="N", help="How many; 3-7 compares several.")
    ] = "auto"
    method: Annotated[Method, Option(metavar="NAME", help=f"One of {', '.join(ESTIMATORS)}.")] = (
        Method["weighted"]
    )
    m: Annotated[Text, _option("NUMBER", "Above 1; larger is softer.", "-m", "--fuzzifier")] = None
    center_rows: Annotated[Texts, _option("COLUMN", "Take out each row's mean; or 'all'.")] = None
    adjust_for: Annotated[
        Texts, _option("COLUMN", "Take out its effect: a batch, a site, age.")
    ] = None
    set: Annotated[Texts, _option("NAME=VALUE", "Any parameter, such as kernel=rbf.")] = None
    seed: Annotated[int, Option(metavar="N", help="One seed gives one result.", min=0)] = 0
    terms: Annotated[Text, _option("FILE", "Names of a matrix's columns, one a line.")] = None
    covariate: Annotated[
        Texts, _option("COLUMN", "A predictor of the cluster, for odds ratios; not clustered on.")
    ] = None
    outcome: Annotated[
        Texts, _option("COLUMN", "Compare it between clusters, corrected; not clustered on.")
    ] = None
    bootstraps: Annotated[
        int,
        Option(metavar="N", help="Test each compared lca model against one class fewer.", min=0),
    ] = 0
    known: Annotated[
        Text, _option("COLUMN", "Admixture: rows of known source; or a file of labels.")
    ] = None
    order_by: Annotated[
        Text, _option("COLUMN", "Groups for admixture's bars; or a file of IDs and labels.")
    ] = None
    anonymous: Annotated[bool, Option("--anonymous", help="Report on no single row.")] = False
    no_report: Annotated[bool, Option("--no-report", help="Skip the analysis and report.")] = False


@dataclass(frozen=True)
class RunArguments:
    """Where the work is done."""

    jobs: Annotated[int | None, _option("N", "Threads; by default OMP_NUM_THREADS, or all.")] = None
    device: Annotated[str, Option(metavar="NAME", help="cpu or cuda.")] = "cpu"
    scheduler: Annotated[
        str | None, _option("ADDRESS", "A Dask cluster whose workers read the input in pieces.")
    ] = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each dataclass parameter as its fields, so that commands can share options."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }
    shown = []
    for name, parameter in parameters.items():
        options = (
            inspect.signature(groups[name]).parameters if name in groups else {name: parameter}
        )
        shown += [option.replace(kind=option.KEYWORD_ONLY) for option in options.values()]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            fields = {field.name: given.pop(field.name) for field in dataclasses.fields(group)}
            given[name] = group(**fields)
        command(**given)

    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run
