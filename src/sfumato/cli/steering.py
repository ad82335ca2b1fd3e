"""`sfumato split`, `merge` and `choose`: change the clusters of a fit's folder.

Each runs `sfumato fit` again with the saved options, and with its own step in place of the fit. So
the data is read, and every file is written, as before.
"""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from sfumato.analysis.formatting import joined
from sfumato.analysis.resampling.compare import Comparison
from sfumato.analysis.steering import check_clusters, count_moves, merge_clusters, split_cluster
from sfumato.cli.arguments import RunArguments
from sfumato.cli.fit import run_fit
from sfumato.cli.folder import FILES, FINDINGS_FILE, TABLES_FILE, set_aside
from sfumato.cli.predict import load_model
from sfumato.cli.saved_options import Revised, Revision, SavedOptions, read_options
from sfumato.cli.solutions import earlier_solutions, solution_paths
from sfumato.cli.terminal import Progress
from sfumato.columns.description import Columns
from sfumato.columns.encoding.table import EncodedTable
from sfumato.estimators.nesting import with_training_results
from sfumato.estimators.warnings import NoStructureWarning
from sfumato.families.nested import steps_of
from sfumato.files.pieces.folders import FileList
from sfumato.files.writing import PathLike
from sfumato.persistence.model_file import load
from sfumato.report.saved import file_digest, read_findings
from sfumato.report.steering import history
from sfumato.wording import counted

_NUMBER = re.compile(r"\d{1,9}")


class Request(NamedTuple):
    """What the three commands are all given."""

    folder: Path
    data: PathLike
    numbers: list[int]
    output: str | None
    run: RunArguments
    as_json: bool
    words: Sequence[str]  # the whole command line

    @classmethod
    def of(cls, folder: str, arguments: list[str], *options: Any) -> Self:
        """The `arguments` are one or more inputs, and then the numbers."""
        n_numbers = len(list(takewhile(_NUMBER.fullmatch, reversed(arguments))))
        data, numbers = arguments[: len(arguments) - n_numbers], arguments[-n_numbers:]
        if not (data and n_numbers):
            raise ValueError(
                "Give the folder, then the data that it was fitted to, and then the number, as in: "
                "survey-clusters survey.csv 2"
            )
        location = data[0] if len(data) == 1 else FileList(data)
        return cls(Path(folder).expanduser(), location, list(map(int, numbers)), *options)


def run_split(request: Request, n_parts: str) -> None:
    if n_parts != "auto" and not (n_parts.isdecimal() and int(n_parts) > 1):
        raise ValueError(f"-k is {n_parts!r}; give the number of parts, 2 or more, or 'auto'.")
    saved, model = _open(request)
    clusters = check_clusters(model, request.numbers)
    n_clusters = int(n_parts) if n_parts != "auto" else n_parts
    _rewrite(request, saved, model, partial(_split, clusters, n_clusters))


def run_merge(request: Request) -> None:
    saved, model = _open(request)
    if len(clusters := check_clusters(model, request.numbers)) < 2:
        raise ValueError("Give two or more different clusters to merge, as in 1 3.")
    _rewrite(request, saved, model, partial(_merge, clusters))


def run_choose(request: Request) -> None:
    saved, model = _open(request)
    if saved.comparison is None:
        raise ValueError(
            f"{request.folder} holds no compared solutions. Fit with several, as in -k 3-7."
        )
    if len(request.numbers) > 1:
        raise ValueError("Give one number of clusters to choose.")
    comparison = saved.comparison.choose(request.numbers[0])
    compared = list(comparison.models)
    paths = solution_paths(request.folder, compared)
    models = {k: load_model(paths[f"model-{k}"], request.run) for k in compared}
    saved = replace(saved, commands=saved.commands[:1])
    step = partial(_choose, replace(comparison, models=models))
    _rewrite(request, saved, model, step, compared)


def _open(request: Request) -> tuple[SavedOptions, Any]:
    if not request.folder.is_dir():
        raise ValueError(f"{request.folder} is not a folder. Give the one that a fit wrote.")
    return read_options(request.folder), load_model(request.folder / FILES["model"], request.run)


def _rewrite(
    request: Request,
    saved: SavedOptions,
    model: Any,
    step: Callable[[Any, EncodedTable], Revised],
    compared: Sequence[int] = (),
) -> None:
    """Read the data as the fit did, take the `step`, and replace the folder's files.

    The `compared` solutions are written again. Without them, a folder keeps those that it has.
    """
    output = Path(request.output or request.folder).expanduser()

    def apply(table: EncodedTable, show: Progress) -> Revised:
        if not _are_alike(model.columns_, table.columns, table.rows.n_rows, model.training_counts_):
            raise ValueError(
                f"This is not the data that {request.folder} was fitted to, or it has changed "
                "since. Give the same data; `sfumato predict` scores other rows."
            )
        revised = step(model.set_params(verbose=show), replace(table, columns=model.columns_))
        _set_aside_edited(output)
        if stays and compared and (model.cluster_names_ or steps_of(model.model_.family)):
            reason = "The clusters that you named, split or merged are kept apart."
            set_aside([output / FILES["model"]], reason)
        return revised

    stays = output.resolve() == request.folder.resolve()
    kept = earlier_solutions(output) if stays and not compared else []
    commands = [*saved.commands, list(request.words)]
    saved = replace(saved, commands=commands, comparison=saved.comparison if kept else None)
    settings = replace(saved.settings, clusters=",".join(f"{k}-{k}" for k in compared) or "auto")
    options = saved.file, saved.columns, settings, request.run
    run_fit(request.data, str(output), *options, request.as_json, (), Revision(apply, saved, kept))


def _set_aside_edited(folder: Path) -> None:
    """Save a report or tables that the user has worked on since sfumato wrote them."""
    try:
        saved = read_findings(folder / FINDINGS_FILE, load(folder / FILES["model"]))
    except (ValueError, OSError):
        return
    digests = {FILES["report"]: saved.report_digest, TABLES_FILE: saved.tables_digest}
    paths = [folder / name for name in digests if digests[name] and (folder / name).is_file()]
    if edited := [path for path in paths if file_digest(path) != digests[path.name]]:
        set_aside(edited, "Your edits are kept apart from the new results.")


def _are_alike(fitted: Columns, read: Columns, n_rows: int, counts: np.ndarray) -> bool:
    """Whether the columns that were just learnt are the model's, but for rounding."""

    def figures(columns: Columns) -> np.ndarray:
        features, used = columns.features, columns.used
        scaling = columns.centre[used] * columns.factor[used], np.log(abs(columns.factor[used]))
        return np.concatenate([*scaling, features.mean, np.log1p(features.variance)])

    return (
        n_rows == counts.sum()
        and list(fitted.names or ()) == list(read.names or ())
        and np.array_equal(fitted.used, read.used)
        and np.array_equal(fitted.features.starts, read.features.starts)
        and np.allclose(figures(fitted), figures(read), 1e-4, 1e-4, equal_nan=True)
    )


def _split(clusters: list[int], n_clusters: int | str, model: Any, table: EncodedTable) -> Revised:
    split, whole = model, []
    for cluster in clusters:
        with warnings.catch_warnings(action="ignore", category=NoStructureWarning):
            before, split = split, split_cluster(split, table, cluster, n_clusters)
        whole += [cluster] * (split.n_clusters_ == before.n_clusters_)
    if whole:
        numbers = joined(list(map(str, whole)))
        problem = f"No structure was found in cluster{'s' * (len(whole) > 1)} {numbers}."
        advice = "For an arbitrary split, give the number of parts as -k."
        if whole == clusters:
            raise ValueError(f"{problem} Nothing was changed. {advice}")
        warnings.warn(f"{problem} {advice}", stacklevel=1)
    moves = count_moves(model, split, table)
    n_changed, n_new = moves.sum() - moves.trace(), moves[:, model.n_clusters_ :].sum()
    return Revised(split, None, table, _change(model, split, n_changed, n_changed - n_new))


def _merge(clusters: list[int], model: Any, table: EncodedTable) -> Revised:
    merged = merge_clusters(model, clusters, table)
    moves = count_moves(model, merged, table)
    kept = [cluster for cluster in range(model.n_clusters_) if cluster not in clusters[1:]]
    n_changed, n_joined = moves.sum() - moves[kept].trace(), moves[clusters[1:]].sum()
    change = _change(model, merged, n_changed, n_changed - n_joined)
    renumbered = {old: new for new, old in enumerate(kept) if old != new}
    if renumbered:
        shifts = ", ".join(f"{old} is now {new}" for old, new in renumbered.items())
        change["lines"].append(f"Besides, the later numbers close the gap: {shifts}.")
    return Revised(merged, None, table, change | {"renumbered": renumbered})


def _choose(comparison: Comparison, model: Any, table: EncodedTable) -> Revised:
    models = {k: with_training_results(each, table) for k, each in comparison.models.items()}
    chosen = models[comparison.chosen]
    moves = count_moves(model, chosen, table)
    n_changed = int(moves.sum() - moves.trace())
    lines = [f"The folder now holds the solution with {counted(comparison.chosen, 'cluster')}."]
    if steps_of(model.model_.family):
        lines.append("It replaces the clusters that were split or merged by hand.")
    lines.append(f"{_changed(n_changed)}.")
    change = {"changed_rows": n_changed, "lines": lines}
    return Revised(chosen, replace(comparison, models=models), table, change)


def _change(before: Any, after: Any, n_changed: int, n_in_doubt: int) -> dict[str, Any]:
    """`n_in_doubt` rows moved between the clusters that were changed and one that was not."""
    sentence = _changed(n_changed)
    if n_in_doubt:
        sentence += f", {n_in_doubt:,} of them to or from another cluster, being in doubt"
    lines = [*history(after)[len(history(before)) :], f"{sentence}."]
    return {"changed_rows": int(n_changed), "rows_in_doubt": int(n_in_doubt), "lines": lines}


def _changed(n_rows: int) -> str:
    return f"{counted(int(n_rows), 'row')} changed {'its' if n_rows == 1 else 'their'} label"
