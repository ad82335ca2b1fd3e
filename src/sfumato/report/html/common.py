"""The content that the pages on clusters and on an admixture share, and its small pieces."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from numbers import Number
from typing import Any

from sfumato.analysis.describe.traits import by_question
from sfumato.analysis.formatting import column_text, name_parts, percent, printable, shortened
from sfumato.report import settings
from sfumato.report.admixture import SourceFindings
from sfumato.report.findings import Findings
from sfumato.report.fit_findings import FitFindings
from sfumato.report.steering import history
from sfumato.report.verdicts import answers

Content = dict[str, Any]  # of text, numbers, None, lists and further dicts

_MOST_LEFT_OUT_NAMES, _MOST_DECISIONS, _MOST_DOUBTS, _MOST_NOTES = 20, 8, 8, 30


def common_content(findings: Findings | SourceFindings, named: Iterable[int]) -> Content:
    """A page's header and footer. `named` are the clusters whose names the page shows."""
    suggestions = findings.description.suggested_names
    return {
        "title": shortened(findings.source),
        "source": shortened(findings.source, 80),
        "anonymous": findings.anonymous,
        "n_clusters": findings.n_clusters,
        "n_rows": findings.n_rows,
        "n_examined": findings.n_examined,
        "n_used": findings.n_used,
        "weighted": findings.weighted,
        "has_selection": bool(findings.selection),
        "selection": "" if findings.anonymous else shortened(findings.selection, 200),
        "answers": [answer._asdict() for answer in answers(findings)],
        "suggested_names": {str(cluster): suggestions[cluster] for cluster in sorted(named)},
        "doubts": [shortened(doubt, 400) for doubt in findings.doubts[:_MOST_DOUBTS]],
        "n_more_doubts": max(len(findings.doubts) - _MOST_DOUBTS, 0),
        "left_out": _left_out(findings),
        "reading": _how_it_was_read(findings),
        "repeat": None if findings.anonymous else _how_to_repeat(findings),
        "values_used": settings.values_used(findings.model),
        "versions": settings.versions(),
    }


def _left_out(findings: FitFindings) -> Content:
    """The columns that were left out, by reason, and the cells that were changed or are blank."""
    by_reason = defaultdict(list)
    for name, reason in findings.left_out.items():
        by_reason[reason].append(name)
    # A term that only one row holds is left out too, so its name could disclose that row.
    n_names = 0 if findings.anonymous else _MOST_LEFT_OUT_NAMES
    sizes = findings.description.sizes
    blank_share = (sizes["blank"] * sizes["share"]).sum()
    return {
        "columns": [
            (shortened(reason, 100), len(names), list(map(column_text, names[:n_names])))
            for reason, names in by_reason.items()
        ],
        "decisions": [shortened(text, 400) for text in findings.decisions[:_MOST_DECISIONS]],
        "blank_share": percent(blank_share) if blank_share > 0 else None,
        "n_blank_rows": findings.n_blank,
    }


def _how_it_was_read(findings: FitFindings) -> Content | None:
    if not findings.reading_summary:
        return None
    notes = findings.reading_notes
    return {
        "summary": shortened(findings.reading_summary, 300),
        "notes": [shortened(note, 400) for note in notes[:_MOST_NOTES]],
        "n_more": max(len(notes) - _MOST_NOTES, 0),
    }


def _how_to_repeat(findings: FitFindings) -> Content:
    model = findings.model
    later = "  # before the splits and merges" if history(model) else ""
    return {
        "command": "\n".join(map(printable, (findings.command or "").split("\n"))),
        "python": settings.constructor(model) + settings.weighted_fit(model) + later,
        "has_seed": isinstance(model.random_state, Number),
    }


def score_bars(
    findings: FitFindings, tooltip_format: str, label_format: str
) -> list[Content] | None:
    """A bar for the score of each number of clusters, or None unless several were tried."""
    scores = findings.choice.scores
    if len(scores) < 2:
        return None
    best = max(*scores.values(), 1e-9)
    return [
        {
            "n_clusters": int(n_clusters),
            "height": css_length(score / best),
            "tooltip": format(score, tooltip_format),
            "label": format(score, label_format),
        }
        for n_clusters, score in scores.items()
    ]


def column_label(name: Hashable, answer: str = "") -> Content:
    """A column's name without the stem of its grid question, and optionally an answer."""
    return {"column": shortened(name_parts(name)[0], 130), "answer": answer}


def under_questions(
    items: Iterable[Any], content_of: Callable[[Any], Content], max_length: int = 200
) -> list[tuple[str, list[Content]]]:
    """Group the items by the question stem of their `column`, and apply `content_of` to each."""
    return [
        (shortened(question, max_length), list(map(content_of, group)))
        for question, group in by_question(items)
    ]


def bar(share: float, mark: float | None = None) -> Content:
    """A horizontal bar from zero, with a mark at a share to compare it with."""
    position = None if mark is None else css_length(mark)
    return {"start": None, "length": css_length(share), "mark": position}


def css_length(share: float) -> str:
    return f"{100 * min(max(share, 0), 1):.1f}%"
