"""Write api.md from the docstrings, and cli.md from the commands. `make docs` runs this.

Both pages are plain Markdown and are committed, so that they also read well in the repository.
"""

import inspect
import re
from pathlib import Path

import typer
from numpydoc.docscrape import NumpyDocString

import sfumato
from sfumato.cli.app import app
from sfumato.cli.help import options_by_heading
from sfumato.estimators.base import SoftClusterer
from sfumato.files.reading import reading_of

API_OPENING = """\
# Python reference

```python
import sfumato

table, _ = sfumato.datasets.make_survey()
model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
print(sfumato.describe(model, table))
```

This page is made from the docstrings, so `help(sfumato.describe)` says the same. Every name is an
attribute of `sfumato`. [Which method to pick](methods.md#which-method-to-pick) compares the
clusterers.
"""
CLI_OPENING = """\
# Command reference

```sh
sfumato inspect survey.csv
sfumato fit survey.csv -k 4 -o out
sfumato predict out next.csv -o scored.csv
```

This page is made from the commands, so `sfumato fit --help` says the same. `python -m sfumato` is
the same program. [Results](results.md) describes the files that the commands write, and their
output for scripts.
"""
CLUSTERER_METHODS = "fit", "predict", "predict_proba", "score_samples", "score"
ENTRY_HEADINGS = {"Parameters": "Parameter", "Attributes": "Attribute", "Methods": "Method"}
MODULES = {
    "Reports": sfumato.report,
    "Plots": sfumato.plot,
    "Validity indices": sfumato.metrics,
    "Example data": sfumato.datasets,
}


def markdown(text):
    """Text in which only code spans are markup."""
    pieces = re.split(r"(`[^`]*`)", re.sub(r"\[(\d+)\]_", r"[\1]", text))
    pieces[::2] = [re.sub(r"([*<$])", r"\\\1", piece) for piece in pieces[::2]]
    return "".join(pieces)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = [[markdown(cell).replace("|", r"\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells) if rows else ""


def paragraphs(*parts):
    return "\n\n".join(part.strip() for part in parts if part.strip()) + "\n"


def parsed(value):
    return NumpyDocString(inspect.getdoc(value) or "")


def entries_table(heading, entries):
    rows = [(f"`{entry.name}`", entry.type, " ".join(entry.desc)) for entry in entries]
    if heading == "Methods":
        return table(["Method", "Gives"], [(name, text) for name, _, text in rows])
    return table([ENTRY_HEADINGS[heading], "Type", "Meaning"], rows)


def signature(name, function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def section(name, value, shared=None):
    """One name's docstring, without the entries that it has in common with `shared`."""
    doc = parsed(value)
    parts = [f"### {name}", signature(name, value) if inspect.isfunction(value) else ""]
    parts += [markdown("\n".join(doc[part])) for part in ("Summary", "Extended Summary")]
    if doc["Examples"]:
        parts.append("```pycon\n" + "\n".join(doc["Examples"]) + "\n```")
    for heading in ENTRY_HEADINGS:
        common = shared[heading] if shared else []
        parts.append(entries_table(heading, [one for one in doc[heading] if one not in common]))
    if shared:
        taken = {entry.name for entry in doc["Parameters"]}
        lacking = [f"`{entry.name}`" for entry in shared["Parameters"] if entry.name not in taken]
        parts.append(f"It does not take {' or '.join(lacking)}." if lacking else "")
    parts += [markdown(f"Returns {one.type}. {' '.join(one.desc)}") for one in doc["Returns"]]
    parts.append(markdown("\n".join(doc["Notes"])))
    parts.append(markdown(re.sub(r"(?m)^\.\. \[(\d+)\]", r"\1.", "\n".join(doc["References"]))))
    result = getattr(value, "__annotations__", {}).get("return")
    if inspect.isclass(result) and result.__module__.startswith("sfumato"):
        parts.append(_result_section(result))
    return paragraphs(*parts)


def _result_section(result):
    doc = parsed(result)
    tables = [entries_table(heading, doc[heading]) for heading in ("Attributes", "Methods")]
    return paragraphs(markdown("\n".join(doc["Extended Summary"])), *tables)


def api_page():
    public = {name: getattr(sfumato, name) for name in sfumato.__all__}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    clusterers = [name for name, value in classes.items() if issubclass(value, SoftClusterer)]
    warnings = [name for name, value in classes.items() if issubclass(value, Warning)]
    others = [name for name in public if name not in {*clusterers, *warnings}]
    shared = parsed(SoftClusterer)
    parts = [API_OPENING, "## Every clusterer"]
    parts.append(
        "Clusterers are scikit-learn estimators. Only `n_clusters` may be passed by position. "
        "Each class below lists what it adds to these tables, or changes in them."
    )
    parts += [entries_table(heading, shared[heading]) for heading in ENTRY_HEADINGS]
    parts += [section(name, getattr(SoftClusterer, name)) for name in CLUSTERER_METHODS]
    parts += ["## Clusterers", *(section(name, public[name], shared) for name in clusterers)]
    parts.append("## Reading, analysing and saving")
    parts += [section(name, public[name]) for name in others if callable(public[name])]
    parts.append(section("files.reading.reading_of", reading_of))
    parts += ["## Warnings", *(section(name, public[name]) for name in warnings)]
    for title, module in MODULES.items():
        prefix = module.__name__.removeprefix("sfumato.")
        names = [name for name in module.__all__ if getattr(module, name) not in public.values()]
        parts += [f"## {title}", *(section(f"{prefix}.{n}", getattr(module, n)) for n in names)]
    return paragraphs(*parts)


def cli_page():
    parts = [CLI_OPENING]
    described = {}  # the command under which each table of options first stands
    for name, command in typer.main.get_command(app).commands.items():
        context = typer.Context(command, info_name=name)
        usage = " ".join(["sfumato", name, *command.collect_usage_pieces(context)])
        parts += [f"## {name}", f"`{usage}`", markdown(inspect.cleandoc(command.help))]
        for heading, records in options_by_heading(command, context).items():
            text = table([heading, "Meaning"], [(f"`{flags}`", text) for flags, text in records])
            first = described.setdefault(text, name)
            is_new = first == name or len(records) < 4
            parts.append(text if is_new else f"{heading}: as in [{first}](#{first}).")
    return paragraphs(*parts)


PAGES = {"api.md": api_page, "cli.md": cli_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), "utf-8")
