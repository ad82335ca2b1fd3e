"""What the page on an admixture says, as plain data. It holds only what is shown, and no markup."""

from sfumato.analysis.admixture.sources import BarGroup, Marker
from sfumato.analysis.formatting import cell_text, percent
from sfumato.report.admixture import SourceFindings
from sfumato.report.html import charts, exhibits
from sfumato.report.html.common import Content, bar, column_label, common_content, score_bars
from sfumato.report.verdicts import source_headline

_LEAST_PRINTED = 0.005  # a smaller mean proportion is shown as a dot
_FULL_OPACITY = 130  # out of 255: the background of a cell whose mean proportion is 1
_MANY_GROUPS = 7


def admixture_content(findings: SourceFindings) -> Content:
    """The content of sources.html, with a key for each of its sections."""
    shown = exhibits.largest(findings.description, exhibits.MOST_CARDS)
    ordering, is_mixture = findings.groupings[0], findings.n_clusters > 1
    return common_content(findings, shown) | {
        "kind": "admixture",
        "headline": source_headline(findings),
        "unit": findings.model.columns_.unit,
        "shown": shown,
        "proportions": _proportions(*ordering) if is_mixture and ordering.groups else None,
        "group_means": _group_means(findings, shown) if is_mixture and ordering.title else None,
        "are_terms": findings.description.are_terms,
        "are_alleles": findings.model.distribution_ == "binomial",
        "cards": [_card(findings, source) for source in shown],
        "other_solutions": [
            (n_sources, _stacked_bars(groups) if groups else None)
            for n_sources, groups in findings.other_solutions.items()
        ],
        "scores": score_bars(findings, ".3g", ".3f"),
    }


def _proportions(title: str, groups: list[BarGroup]) -> Content:
    n_bars = sum(len(group.bars) for group in groups)
    n_rows = sum(group.n_rows for group in groups)
    return {
        "ordered_by": title,
        "rows_per_bar": None if n_bars == n_rows else round(n_rows / n_bars),
        "chart": _stacked_bars(groups),
    }


def _stacked_bars(groups: list[BarGroup]) -> Content:
    """On a phone, many groups take several lines, so that their labels stay readable."""
    n_rows = sum(group.n_rows for group in groups)
    return {
        "n_lines": 0.96 if len(groups) < _MANY_GROUPS else round(min(0.22 * len(groups), 4), 2),
        "groups": [
            {
                "label": None if group.label == "" else cell_text(group.label),
                "n_rows": group.n_rows,
                "width": f"{group.n_rows / n_rows:.4f}",
                "n_bars": len(group.bars),
                "paths": charts.stacked_bar_paths(group.bars),
            }
            for group in groups
        ],
    }


def _group_means(findings: SourceFindings, sources: list[int]) -> list[tuple[str, list[Content]]]:
    """A table for each grouping of the rows: each group's mean proportion of each source."""

    def row(group: BarGroup) -> Content:
        cells = [
            (source, percent(mean) if mean >= _LEAST_PRINTED else "·", int(_FULL_OPACITY * mean))
            for source, mean in zip(sources, group.mean[sources], strict=True)
        ]
        return {"label": cell_text(group.label), "n_rows": group.n_rows, "cells": cells}

    return [(title, list(map(row, groups))) for title, groups in findings.groupings if groups]


def _card(findings: SourceFindings, source: int) -> Content:
    sources = findings.description
    markers, are_terms = sources.markers[source], sources.are_terms
    # A term's share of the counts is tiny, so its bar is relative to the source's commonest.
    full_bar = max(marker.in_source for marker in markers) if are_terms and markers else 1

    def as_text(share: float) -> str:
        return f"{100 * share:.2f}%" if are_terms else percent(share)

    def line(marker: Marker) -> Content:
        level = "" if marker.level is None else cell_text(marker.level)
        return {
            "label": column_label(marker.column, level),
            "in_source": as_text(marker.in_source),
            "in_others": as_text(marker.in_others),
            "bar": bar(marker.in_source / full_bar, marker.in_others / full_bar),
        }

    return {
        "number": source,
        "share": percent(sources.sizes["share"][source]),
        "n_pure": int(sources.sizes["pure"][source]),
        "markers": list(map(line, markers)),
    }
