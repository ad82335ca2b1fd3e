"""`sfumato name`: put the clusters' names into every file of a fit, without reading the data."""

import filecmp
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from sfumato.analysis.names import name_clusters, shown_names
from sfumato.cli.admixture import SOURCES_FILE
from sfumato.cli.folder import earlier_tables
from sfumato.cli.solutions import SOLUTIONS, solution_paths
from sfumato.cli.terminal import aligned, complain, say, say_json
from sfumato.files.layout.names import unique
from sfumato.files.writing import replacing_together, write_table
from sfumato.persistence.model_file import load, write_model
from sfumato.report.excel.tables import rename_clusters
from sfumato.report.html.names import renamed
from sfumato.wording import listed

_NUMBERED = re.compile(r"(\d{1,9})=(.*)", re.DOTALL)
_MAY_SHOW_CLUSTERS = {".csv", ".tsv", ".gz", ".parquet", ".xlsx", ".html", ".npz"}
_ROWS_AT_ONCE = 200_000

Rewrite = Callable[[Any, Path, Path], None]  # the named model, the file, and where to write it


def run_name(location: str, words: list[str], clear: bool, as_json: bool) -> None:
    given = Path(location).expanduser()
    path = given / "model.npz" if given.is_dir() else given
    if clear and words:
        raise ValueError("--clear takes the names away; give it without any.")
    model = load(path)
    files: dict[Path, Rewrite] = {}
    others: list[Path] = []
    if words or clear:
        name_clusters(model, None if clear else _names(words))
        files = _files_of_fit(path, model.n_clusters_)
        others = _other_results(files)
        _rewrite(model, files)
    names = getattr(model, "cluster_names_", None)
    if as_json:
        say_json({"names": names, "files": list(files), "not_renamed": others})
        return
    rows = [[str(cluster), name] for cluster, name in enumerate(shown_names(model))]
    say(*aligned([["Cluster", "Name"], *rows], right=[0]) if names else ["No names are set."])
    if files:
        say("", f"Wrote {', '.join(map(str, files))}")
    if others:
        complain(
            f"Warning: Not renamed: {listed([other.name for other in others], 20)}. "
            "If they come from this model, make them again with the command that wrote them."
        )


def _names(words: list[str]) -> list[str] | dict[int, str]:
    numbered = list(filter(None, map(_NUMBERED.fullmatch, words)))
    if not numbered:
        return words
    names = {int(found[1]): found[2] for found in numbered}
    if len(names) < len(words):
        raise ValueError(
            "Give either a name for each cluster in order, or each cluster at most once as in "
            "2=Savers."
        )
    return names


def _files_of_fit(path: Path, n_clusters: int) -> dict[Path, Rewrite]:
    """The chosen one of several solutions stands in the folder twice, and both get the names."""
    folder = path.parent.parent if path.parent.name == SOLUTIONS else path.parent
    compared = solution_paths(folder, [n_clusters])
    beside: dict[Path, dict[Path, Rewrite]] = {
        folder / "model.npz": {
            folder / "memberships.csv": _memberships,
            folder / "report.html": _report,
            **dict.fromkeys(earlier_tables(folder), _tables),
        },
        compared[f"model-{n_clusters}"]: {compared[f"memberships-{n_clusters}"]: _memberships},
    }
    files: dict[Path, Rewrite] = {path: _model}
    for own in filter(Path.is_file, beside) if path in beside else ():
        if filecmp.cmp(own, path, shallow=False):
            files |= {own: _model} | beside[own]
    return {own: rewrite for own, rewrite in files.items() if own.is_file()}


def _other_results(files: dict[Path, Rewrite]) -> list[Path]:
    """Such as a short questionnaire, or scored rows, that were put in the fit's folder later."""
    folders = [own.parent for own in files if own.name == "model.npz"]
    found = sorted(own for folder in folders for own in folder.iterdir() if own not in files)
    found = [own for own in found if own.name != SOURCES_FILE]  # it knows sources by number
    return [own for own in found if own.suffix.lower() in _MAY_SHOW_CLUSTERS]


def _rewrite(model: Any, files: dict[Path, Rewrite]) -> None:
    with replacing_together(list(files)) as temporaries:
        for (path, rewrite), temporary in zip(files.items(), temporaries, strict=True):
            try:
                rewrite(model, path, temporary)
            except ValueError as error:
                raise ValueError(
                    f"{path} cannot take the names: {str(error).rstrip('.')}. Nothing was changed. "
                    "Move that file away, or fit again."
                ) from error


def _model(model: Any, source: Path, target: Path) -> None:
    with target.open("wb") as file:
        write_model(model, file)


def _report(model: Any, source: Path, target: Path) -> None:
    page = renamed(source.read_bytes().decode(), model.n_clusters_, model.cluster_names_)
    target.write_bytes(page.encode())


def _tables(model: Any, source: Path, target: Path) -> None:
    rename_clusters(source, target, shown_names(model))


def _memberships(model: Any, source: Path, target: Path) -> None:
    """Every other cell is copied as the text that it is."""

    def frames() -> Iterator[pd.DataFrame]:
        with pd.read_csv(source, dtype=str, na_filter=False, chunksize=_ROWS_AT_ONCE) as chunks:
            yield from (_with_names(rows, model) for rows in chunks)

    write_table(frames(), target)


def _with_names(rows: pd.DataFrame, model: Any) -> pd.DataFrame:
    header, n_clusters = list(rows.columns), model.n_clusters_
    memberships = [name for name in header if re.fullmatch(r"membership_\d+", name)]
    numbers = [str(cluster) for cluster in range(n_clusters)]
    if "cluster" not in header or memberships[-n_clusters:] != [f"membership_{k}" for k in numbers]:
        raise ValueError(f"it does not hold the memberships of {n_clusters} clusters")
    if not rows["cluster"].isin([*numbers, ""]).all():
        raise ValueError(f"its column 'cluster' holds something other than 0 to {n_clusters - 1}")
    after = header.index("cluster") + 1
    if header[after : after + 1] == ["name"]:
        del rows["name"]
    if model.cluster_names_:
        rows.columns = unique(["name", *rows.columns])[1:]  # an ID of that name gives way
        names = dict(zip(numbers, model.cluster_names_, strict=True)) | {"": ""}
        rows.insert(after, "name", rows["cluster"].map(names))
    return rows
