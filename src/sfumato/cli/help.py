"""`--help`, with the options grouped by job and the common ones first."""

from typing import Any

from typer.core import TyperCommand

_COMMON = "Common options"
# Options are listed in this order. One that is named nowhere is a common one of its command.
_HEADINGS = {
    "Which columns and rows": "basis ignore keep id weight where",
    "The method": "method m center_rows adjust_for set seed",
    "Figures for a paper": "covariate outcome bootstraps",
    "A log of events": "per items amount date as_of",
    "Text, cells and ancestry": "text terms known order_by",
    "What the cells mean": "codebook categorical ordinal numeric ticks multi missing as_typed",
    "The file's layout": (
        "format sheet separator encoding skip_rows header_rows no_header decimal date_order "
        "transpose"
    ),
    "Where it runs": "jobs device scheduler",
}


def options_by_heading(command: Any, context: Any) -> dict[str, list[tuple[str, str]]]:
    """The flags and the help text of each of a command's parameters."""
    records: dict[str, tuple[str, str]] = {}
    arguments = []
    for parameter in command.get_params(context):
        if record := parameter.get_help_record(context):
            if parameter.param_type_name == "argument":
                arguments.append(record)
            else:
                records[parameter.name] = record
    groups = {
        heading: [records.pop(name) for name in names.split() if name in records]
        for heading, names in _HEADINGS.items()
    }
    groups = {"Arguments": arguments, _COMMON: list(records.values())} | groups
    return {heading: group for heading, group in groups.items() if group}


class GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        for heading, records in options_by_heading(self, ctx).items():
            with formatter.section(heading):
                formatter.write_dl(records)
