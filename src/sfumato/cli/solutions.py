"""`sfumato fit -k 3-7`: the numbers to compare, each solution's files, and the table of them."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from sfumato.analysis.formatting import figure, percent
from sfumato.analysis.inference.model_tables import fit_table
from sfumato.analysis.resampling.compare import MAX_SOLUTIONS, Comparison
from sfumato.cli.terminal import aligned

SOLUTIONS = "solutions"
_SPAN = re.compile(r"\s*(\d{1,9})\s*(?:[-\u2013]\s*(\d{1,9})\s*)?")
_ADMIXTURE_HEADINGS = {"Clusters": "Sources", "Certainty": "Top proportion"}
_ONLY_IN_FILES = "G²", "X²", "df"  # a line has no room for them
_RESULT_NAME = re.compile(r"memberships-\d+\.csv|model-\d+\.npz|comparison\.csv")


def numbers_to_compare(text: str) -> list[int]:
    """The numbers of clusters in `-k 3-7` or `-k 3,5,8`; none for one number or "auto"."""
    if text == "auto" or text.isdecimal():
        return []
    spans = list(map(_parse_span, text.split(",")))
    if not all(span and span[0] for span in spans):
        raise ValueError(
            f"-k is {text!r}; give a number of clusters, several such as 3-7 or 3,5,8, or 'auto'."
        )
    numbers = sorted(set(chain(*(islice(span, MAX_SOLUTIONS + 1) for span in spans))))
    if len(numbers) > MAX_SOLUTIONS:
        raise ValueError(f"-k is {text!r}, but at most {MAX_SOLUTIONS} numbers can be compared.")
    return numbers


def _parse_span(text: str) -> range:
    """The numbers in "3-7" or "5"; none if the text is neither."""
    match = _SPAN.fullmatch(text)
    return range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)


def solution_paths(folder: Path, numbers: Sequence[int]) -> dict[str, Path]:
    """The files of a comparison by role, such as "model-5"."""
    names = {"comparison": "comparison.csv"} if numbers else {}
    for k in numbers:
        names |= {f"memberships-{k}": f"memberships-{k}.csv", f"model-{k}": f"model-{k}.npz"}
    return {role: folder / SOLUTIONS / name for role, name in names.items()}


def earlier_solutions(folder: Path) -> list[Path]:
    return [path for path in folder.glob(f"{SOLUTIONS}/*") if _RESULT_NAME.fullmatch(path.name)]


def write_summary(comparison: Comparison, path: Path) -> None:
    summary = comparison.summary.round(6)
    summary.assign(chosen=summary.index == comparison.chosen).to_csv(path, lineterminator="\n")


def solution_facts(comparison: Comparison) -> dict[str, Any]:
    records = comparison.summary.reset_index().to_dict("records")
    return {"solutions": records, "chosen": comparison.chosen}


def solution_lines(facts: dict[str, Any]) -> list[str]:
    solutions = facts["solutions"]
    rows = list(map(partial(_table_row, facts["chosen"]), solutions, fit_table(solutions)))
    for row in rows if facts["proportions"] else ():
        del row["Held-out fit"]  # an admixture's score is its held-out fit
    header = [
        _ADMIXTURE_HEADINGS.get(name, name) if facts["proportions"] else name for name in rows[0]
    ]
    table = [header, *(list(row.values()) for row in rows)]
    return [*aligned(table, right=range(len(table[0]) - 1)), ""]


def _table_row(chosen: int, solution: dict[str, Any], indices: dict[str, str]) -> dict[str, str]:
    """Fit `indices`, if there are any, take the place of the general scores."""
    k, grade = solution["n_clusters"], solution["grade"]
    sizes = f"{percent(solution['smallest'])}-{percent(solution['largest'])}"
    scores = {
        "Score": figure(solution["score"]),
        "Held-out fit": figure(solution["held_out"]),
        "Sizes": sizes,
        "Certainty": percent(solution["certainty"]),
        "Stable": f"{solution['stable']} of {k}",
    }
    indices = {title: text for title, text in indices.items() if title not in _ONLY_IN_FILES}
    return {
        "Clusters": f"chosen: {k}" if k == chosen else str(k),
        **(indices | {"Sizes": sizes} if indices else scores),
        "Weakest": "not tested"
        if grade == "unknown"
        else f"{percent(solution['stability'])} {grade}",
    }
