"""The findings on an admixture, which has proportions and sources in place of clusters."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis import formatting
from sfumato.analysis.admixture.groups import groupings
from sfumato.analysis.admixture.sources import (
    MAX_BARS,
    UNMIXED_PROPORTION,
    BarGroup,
    SourceDescription,
    describe_sources,
    stack_bars,
)
from sfumato.analysis.scored import ScoredTable
from sfumato.analysis.suppression import LEAST_QUOTED
from sfumato.columns.encoding.encoder import collect
from sfumato.report.fit_findings import FitFindings, fitted_choice

_MOST_GROUPINGS = 4


class Grouping(NamedTuple):
    """The rows in groups by one column of labels, such as populations."""

    title: str  # the column's name; empty if the rows are not grouped
    groups: list[BarGroup]


@dataclass(frozen=True, repr=False, eq=False)
class SourceFindings(FitFindings):
    """What `examine` finds for an `Admixture`. No refit is made, so it takes little time."""

    description: SourceDescription
    groupings: list[Grouping]  # the bars are ordered by the first
    other_solutions: dict[int, list[BarGroup]]  # by number of sources; same order of rows
    mixed_share: float  # share of rows in which no source reaches `UNMIXED_PROPORTION`

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, numbers and text, ready for JSON."""
        sources, sizes = self.description, self.description.sizes
        return super().to_dict() | {
            "mixed_share": self.mixed_share,
            "sources": [
                {"source": source, "share": float(sizes["share"][source])}
                | {"pure_rows": int(sizes["pure"][source])}
                | {"suggested_name": sources.suggested_names[source]}
                | {"markers": [marker._asdict() for marker in markers]}
                for source, markers in enumerate(sources.markers)
            ],
            "groups": [
                {"column": title, "label": str(label), "rows": n_rows, "mean": mean.tolist()}
                for title, groups in self.groupings
                for label, n_rows, mean, _ in groups
                if title
            ],
        }


def examine_sources(
    scored: ScoredTable,
    terms: Sequence[Hashable] | None,
    order_by: Any,
    shared: dict[str, Any],
) -> SourceFindings:
    """`examine` for an admixture. `shared` is the result of `shared_fields`."""
    proportions, comparison = scored.membership, shared["comparison"]
    anonymous = shared["anonymous"]
    min_rows = LEAST_QUOTED if anonymous else 1
    weights = scored.answered_weights  # a blank row's equal proportions say nothing
    # The groups of two columns can differ by a single row.
    n_groupings = 1 if anonymous else _MOST_GROUPINGS
    label_columns: list[Any] = groupings(scored, order_by, anonymous)[:n_groupings] or [None]
    grouped = [
        Grouping(_title(labels), stack_bars(proportions, labels, weights, MAX_BARS, min_rows))
        for labels in label_columns
    ]
    other_solutions = {}
    for n_sources, other in comparison.models.items() if comparison else ():
        other_proportions = collect(scored.rows, other.model_.memberships)[0]
        other_solutions[n_sources] = stack_bars(
            other_proportions, label_columns[0], weights, MAX_BARS // 2, min_rows, like=proportions
        )
    return SourceFindings(
        description=describe_sources(scored, grouped[0].groups, terms, anonymous),
        groupings=grouped,
        choice=comparison.choice if comparison else fitted_choice(scored.estimator),
        other_solutions=other_solutions,
        mixed_share=float(
            weights @ (proportions.max(axis=1) < UNMIXED_PROPORTION) / (np.sum(weights) or 1)
        ),
        **shared,
    )


def _title(labels: Any) -> str:
    if labels is None:
        return ""
    return formatting.column_text(labels.name) if isinstance(labels.name, str) else "group"
