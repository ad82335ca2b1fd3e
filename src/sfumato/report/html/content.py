"""What the page on clusters says, as plain data that JSON can hold. The templates lay it out.

`sfumato fit` saves this content, so it must hold no more than the page shows. Figures are
therefore rounded and labels shortened here, and a section that is not shown is None. No value
is markup: the templates escape all of them.
"""

from typing import Any

import numpy as np

from sfumato.analysis.describe.description import LEAST_SHOWN_WEIGHT, Description
from sfumato.analysis.describe.lift import lift_text
from sfumato.analysis.describe.traits import Trait
from sfumato.analysis.explain import usual_text
from sfumato.analysis.formatting import (
    cell_text,
    column_text,
    figure,
    name_parts,
    number,
    percent,
    shortened,
)
from sfumato.analysis.inference.model_tables import fit_table
from sfumato.analysis.resampling.compare import Comparison
from sfumato.analysis.resampling.lineage import Lineage, Split
from sfumato.analysis.resampling.stability import STABLE
from sfumato.report.findings import Findings
from sfumato.report.html import charts, exhibits
from sfumato.report.html.common import (
    Content,
    bar,
    column_label,
    common_content,
    css_length,
    score_bars,
    under_questions,
)
from sfumato.report.html.estimates import estimates_content
from sfumato.report.steering import history
from sfumato.report.verdicts import headline, why_chosen

_MOST_RANKED_COLUMNS, _MOST_SPLITS, _MOST_PARENTS, _MOST_PAIRS = 12, 4, 3, 6
_MOSTLY_ANSWERED = 0.75  # below this share of a cluster, a trait says how many answered
_LEAST_LABELLED = 0.1  # a smaller share has no room for its figure in a chart
_LEAST_NUMBERED = 0.025  # a smaller share has no room for its cluster's number


def cluster_content(findings: Findings) -> Content:
    """The content of report.html, with a key for each of its sections."""
    description = findings.description
    shown = exhibits.largest(description, exhibits.MOST_CARDS)
    compared = exhibits.largest(description, exhibits.MOST_COMPARED)
    stability = _stability(findings)
    steps = history(findings.model)
    named = {*shown, *(cluster["number"] for cluster in stability["rows"])}
    return common_content(findings, named) | {
        "kind": "clusters",
        "headline": headline(findings),
        "unit": description.profiles.counter.columns.unit,
        "n_described": len(description.described_separation),
        "adjusted_for": list(map(column_text, findings.adjusted_for)),
        "structure": findings.choice.structure,
        "comparison": findings.comparison and _comparison(findings.comparison),
        "estimates": findings.estimates and estimates_content(findings.estimates),
        "history": steps,
        "splits": findings.lineage and _splits(findings, findings.lineage),
        "clusters": _clusters(findings, shown),
        "compared": compared,
        "side_by_side": _heat_table(exhibits.compared_traits(description, compared), compared),
        "described": _described(description, compared),
        "map": _map(findings, shown),
        "scores": None if findings.comparison or steps else score_bars(findings, ".3f", ".2f"),
        "stability": stability if stability["rows"] else None,
        "ranking": _column_ranking(findings),
        "between": _rows_between(findings) if findings.n_clusters > 1 else None,
        "unusual": None if findings.n_unusual is None else _unusual_rows(findings),
    }


def _clusters(findings: Findings, shown: list[int]) -> Content:
    """The bar of the clusters' sizes, and a summary box for each of the `shown` clusters."""
    description = findings.description
    shares = description.sizes["share"].tolist()
    has_size_bar = 1 < len(shares) <= len(shown)
    return {
        "counts_terms": description.counts_terms,
        "lift": description.profiles.counter.columns.lift,
        "has_blanks": bool(description.sizes["blank"].max() > 0),
        "sizes": [
            {"number": cluster, "width": round(1000 * share, 1), "share": _share_label(share)}
            for cluster, share in enumerate(shares)
            if has_size_bar and share > 0
        ],
        "cards": [_card(findings, cluster) for cluster in shown],
    }


def _share_label(share: float) -> str:
    return percent(share) if share >= _LEAST_LABELLED else ""


def _card(findings: Findings, cluster: int) -> Content:
    description = findings.description
    traits = description.traits_of(cluster)
    return {
        "number": cluster,
        "share": percent(description.sizes["share"][cluster]),
        "n_rows": int(description.sizes["rows"][cluster]),
        "grade": findings.stability["grade"][cluster],
        "traits": under_questions(traits, _trait, 160),
        "why_no_traits": "" if traits else description.without_traits(cluster),
        "blank_note": description.blank_note(cluster),
        "described_traits": under_questions(description.traits_of(cluster, False), _trait, 160),
    }


def _trait(trait: Trait) -> Content:
    in_cluster, overall = trait.figures
    return {
        "label": column_label(trait.column, trait.answer),
        "in_cluster": in_cluster,
        "overall": f"{overall}, {lift_text(trait.lift)}" if trait.lift else overall,
        "bar": bar(trait.in_cluster, trait.overall) if trait.is_share else _diverging_bar(trait),
        "answered": percent(trait.answered) if trait.answered < _MOSTLY_ANSWERED else "",
    }


def _diverging_bar(trait: Trait) -> Content:
    """A mean has no scale from 0 to 100%, so its bar starts at the overall mean, in the middle."""
    contrast = trait.contrasts[trait.cluster]
    start = css_length(0.5 + min(contrast, 0) / 2)
    return {"start": start, "length": css_length(abs(contrast) / 2), "mark": "50%"}


def _heat_table(traits: list[Trait], clusters: list[int]) -> Content | None:
    """A row for each trait, with a column for each cluster. One cluster gets no such table."""
    if not traits or len(clusters) < 2:
        return None

    def row(trait: Trait) -> Content:
        label = column_label(trait.column, trait.answer)
        return {"label": label, "cells": exhibits.heat_cells(trait, clusters)}

    has_dashes = any(np.isnan(trait.by_cluster[clusters]).any() for trait in traits)
    return {"questions": under_questions(traits, row), "has_dashes": has_dashes}


def _described(description: Description, clusters: list[int]) -> Content | None:
    """The columns outside the basis: their leading traits, and then each column in full."""
    columns = exhibits.described_columns(description)
    if not columns or len(clusters) < 2:
        return None

    def in_full(column: exhibits.DescribedColumn) -> Content:
        return {
            "label": column_label(column.column),
            "separation": percent(column.separation),
            "n_more": column.n_more,
            "rows": [
                {"answer": row.answer, "cells": exhibits.heat_cells(row, clusters)}
                for row in column.rows
            ],
        }

    return {
        "leading": _heat_table(exhibits.compared_traits(description, clusters, False), clusters),
        "n_shown": len(columns),
        "questions": under_questions(columns, in_full),
    }


def _map(findings: Findings, labelled: list[int]) -> Content | None:
    layout = findings.layout
    if not len(layout.points):
        return None
    n_drawn = len(layout.points) if layout.counts is None else int(layout.counts.sum())
    is_sample = n_drawn < findings.n_examined - findings.n_blank
    drawing = charts.scatter_map(layout, labelled)._asdict()
    return drawing | {"n_sampled": n_drawn if is_sample else None, "key": labelled}


def _stability(findings: Findings) -> Content:
    """The table of each cluster's stability. It has no rows if no refit was made."""
    description, stability = findings.description, findings.stability
    n_refits = int(stability["resamples"].max())
    listed = exhibits.largest(description, exhibits.MOST_LISTED) if n_refits else []
    rows = [
        {
            "number": cluster.Index,
            "share": percent(cluster.share),
            "overlap": percent(cluster.stability) if cluster.resamples else None,
            "bar": bar(cluster.stability, STABLE) if cluster.resamples else None,
            "grade": cluster.grade,
        }
        for cluster in _rows_of(description.sizes.join(stability).loc[listed])
    ]
    return {"n_refits": n_refits, "rows": rows}


def _rows_of(frame: Any) -> list[Any]:
    return list(frame.itertuples())


def _column_ranking(findings: Findings) -> Content:
    """The columns that separate the clusters most, with their weights unless all are alike."""
    description = findings.description
    leading = description.separation.iloc[:_MOST_RANKED_COLUMNS].to_frame("separation")
    weights, totals = description.column_weights, None
    if weights is not None and weights.max() > max(1.001 * weights.min(), LEAST_SHOWN_WEIGHT):
        shown = weights[~weights.index.duplicated()][leading.index].tolist()
        leading["weight"] = shown
        totals = {
            "if_equal": _small_percent(1 / findings.n_used),
            "of_others": _small_percent(max(1 - sum(shown), 0)),
        }

    def row(ranked: Any) -> Content:
        return {
            "label": column_label(ranked.column),
            "bar": bar(ranked.separation),
            "separation": percent(ranked.separation),
            "weight": totals and _small_percent(ranked.weight),
        }

    return {
        "questions": under_questions(_rows_of(leading.assign(column=leading.index)), row),
        "n_others": findings.n_used - len(leading),
        "weight": totals,
    }


def _small_percent(share: float) -> str:
    return f"{number(100 * share, digits=2)}%"


def _rows_between(findings: Findings) -> Content:
    """The pairs of clusters that most rows lie between, and the most evenly split rows."""
    between, examples = findings.between, []
    for row, membership in zip(between.examples.tolist(), findings.between_membership, strict=True):
        highest = np.argsort(-membership, kind="stable")[:2].tolist()
        memberships = [(cluster, percent(membership[cluster])) for cluster in highest]
        examples.append({"name": findings.row_names[row], "memberships": memberships})
    pairs = _rows_of(between.pairs.head(_MOST_PAIRS))
    return {
        "share": percent(between.share),
        "n_rows": int(between.pairs["rows"].sum()),
        "pairs": [(pair.first, pair.second, pair.rows) for pair in pairs],
        "examples": examples if pairs else [],
    }


def _unusual_rows(findings: Findings) -> Content:
    n_rows = findings.n_unusual or 0
    examples = [
        {
            "name": findings.row_names[row],
            "cluster": int(cells["cluster"].iloc[0]),
            "cells": _unusual_cells(_rows_of(cells)),
        }
        for row, cells in findings.unusual.groupby("row", sort=False)
    ]
    share = None if findings.weighted else percent(n_rows / findings.n_examined)
    return {"n_rows": n_rows, "share": share, "examples": examples}


def _unusual_cells(cells: list[Any]) -> list[Content]:
    """A run of cells that belong to one question shows that question once."""
    contents, previous_question = [], ""
    for cell in cells:
        question = name_parts(cell.column)[1]
        shown = question if question != previous_question else ""
        contents.append(
            {
                "label": column_label(cell.column, cell_text(cell.value)),
                "question": shortened(shown, 200),
                "tooltip": shortened(shown, 400),
                "usual": usual_text(cell.usual),
            }
        )
        previous_question = question
    return contents


def _comparison(comparison: Comparison) -> Content:
    rows = [
        {
            "n_clusters": row.Index,
            "weakest": None if row.grade == "unknown" else percent(row.stability),
            "grade": row.grade,
            "n_stable": row.stable,
            "score": figure(row.score),
            "held_out": figure(row.held_out),
            "smallest": percent(row.smallest),
            "largest": percent(row.largest),
            "certainty": percent(row.certainty),
        }
        for row in _rows_of(comparison.summary)
    ]
    fits = fit_table(comparison.summary.reset_index().to_dict("records"))
    return {"why_chosen": why_chosen(comparison), "fits": fits, "rows": rows}


def _splits(findings: Findings, lineage: Lineage) -> Content:
    """The alluvial chart of the solutions, their new clusters, and a table of each other one.

    If anonymous, traits have no figures: two solutions' clusters can differ by a single row.
    """
    return {
        "bars": [
            {
                "n_clusters": solution.n_clusters,
                "ribbons": solution.ribbons,
                "spans": [_span(span) for span in solution.spans if span.share > 0],
            }
            for solution in charts.alluvial_bars(lineage)
        ],
        "steps": [
            {
                "splits": [_split(x, findings.anonymous) for x in step.splits[:_MOST_SPLITS]],
                "n_more": max(len(step.splits) - _MOST_SPLITS, 0),
            }
            for step in lineage.steps
        ],
        "others": [
            _other_solution(numbers.tolist(), description, findings)
            for numbers, description in lineage.solutions
            if len(numbers) != findings.n_clusters
        ],
    }


def _span(span: charts.ClusterSpan) -> Content:
    return {
        "number": span.cluster,
        "left": str(round(span.left, 2)),
        "width": str(round(span.width, 2)),
        "share": percent(span.share),
        "shows_number": bool(span.share >= _LEAST_NUMBERED),
        "shows_share": bool(span.share >= _LEAST_LABELLED),
    }


def _split(split: Split, anonymous: bool) -> Content:
    """A new cluster, the clusters that its rows come from, and how it differs from the main one."""
    parent = split.sources[0][0]

    def row(trait: Trait) -> Content:
        new, old = trait.by_cluster[:2]
        label = column_label(trait.column, trait.answer)
        if anonymous:
            return {"label": label, "new": "higher" if new > old else "lower", "parent": ""}
        return {"label": label, "new": trait.show(new, old), "parent": trait.show(old, new)}

    return {
        "new": int(split.new),
        "parent": int(parent),
        "share": percent(split.share),
        "origins": [
            (int(origin), percent(share))
            for origin, share in split.sources[:_MOST_PARENTS]
            if share >= _LEAST_LABELLED or origin == parent
        ],
        "questions": under_questions(split.traits, row),
    }


def _other_solution(numbers: list[int], description: Description, findings: Findings) -> Content:
    """`numbers` are what the chart calls the solution's clusters."""
    comparison, anonymous = findings.comparison, findings.anonymous
    grades = comparison.stability[len(numbers)]["grade"] if comparison else None
    headline_of = description.suggested_names.__getitem__ if anonymous else description.headline
    rows = [
        {
            "number": numbers[cluster],
            "share": percent(description.sizes["share"][cluster]),
            "headline": headline_of(cluster),
            "blank_note": "" if anonymous else description.blank_note(cluster),
            "grade": None if grades is None else grades[cluster],
        }
        for cluster in np.argsort(numbers)[: exhibits.MOST_LISTED].tolist()
    ]
    return {"n_clusters": len(numbers), "rows": rows}
