"""sfumato-options.json: the options of a folder's fit, and what its comparison found.

With it, `split`, `merge` and `choose` read the data and write the results as the fit did. It may
quote cells, as --where does, so it is as private as the data.
"""

import json
import shlex
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from sfumato.analysis.resampling.compare import Comparison
from sfumato.cli.arguments import ColumnArguments, FileArguments, FitArguments
from sfumato.cli.terminal import Progress
from sfumato.columns.encoding.table import EncodedTable
from sfumato.persistence.json_values import JsonEncoder, decode
from sfumato.selection.choice import Choice

OPTIONS_FILE = "sfumato-options.json"
_VERSION = 1
_GROUPS = {"file": FileArguments, "columns": ColumnArguments, "settings": FitArguments}
_MAY_BE_PATHS = "codebook", "terms", "known", "order_by"


@dataclass(frozen=True)
class SavedOptions:
    file: FileArguments
    columns: ColumnArguments
    settings: FitArguments
    commands: list[list[str]]  # the fit, and each command that has changed its clusters since
    comparison: Comparison | None = None  # its models are in files of their own

    @property
    def script(self) -> str:
        return "\n".join(shlex.join(["sfumato", *words]) for words in self.commands)


class Revised(NamedTuple):
    """What a command made of a folder's model."""

    model: Any
    comparison: Comparison | None
    table: EncodedTable  # with the model's columns
    change: dict[str, Any]  # for the summary


class Revision(NamedTuple):
    """Takes the place of the fit in `run_fit`."""

    apply: Callable[[EncodedTable, Progress], Revised]
    saved: SavedOptions
    kept: list[Path]  # files of the earlier fit that still hold


def write_options(saved: SavedOptions, comparison: Comparison | None, path: Path) -> None:
    groups = {name: asdict(getattr(saved, name)) for name in _GROUPS}
    given = {name: value for group in groups.values() for name, value in group.items()}
    # A later command may be run from another folder.
    paths = {name: Path(given[name]).expanduser() for name in _MAY_BE_PATHS if given.get(name)}
    document = {"version": _VERSION, **groups, "commands": saved.commands, "comparison": None}
    document["paths"] = {name: str(p.absolute()) for name, p in paths.items() if p.exists()}
    if found := comparison or saved.comparison:
        figures = vars(found) | {"models": dict.fromkeys(found.models)}
        document["comparison"] = JsonEncoder()(figures | {"choice": found.choice._asdict()})
    path.write_text(json.dumps(document, allow_nan=False), "utf-8")


def read_options(folder: Path) -> SavedOptions:
    path = folder / OPTIONS_FILE
    if not path.is_file():
        raise ValueError(
            f"{folder} has no {OPTIONS_FILE}, as after a fit by 0.2.0 or in Python, so it is not "
            "known how the data was read. Run the same `sfumato fit` command again first."
        )
    try:
        return _restore(json.loads(path.read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError(
            f"{path} is damaged, or from another version of sfumato. "
            "Run the same `sfumato fit` command again first."
        ) from None


def _restore(document: dict[str, Any]) -> SavedOptions:
    if document["version"] != _VERSION:
        raise ValueError
    paths = {name: path for name, path in document["paths"].items() if Path(path).exists()}
    groups = {
        name: group(**{key: paths.get(key, value) for key, value in document[name].items()})
        for name, group in _GROUPS.items()
    }
    saved = SavedOptions(**groups, commands=[list(map(str, c)) for c in document["commands"]])
    if (found := decode(document["comparison"], {})) is None:
        return saved
    return replace(saved, comparison=Comparison(**found | {"choice": Choice(**found["choice"])}))
