"""The findings on an admixture, and its verdict: proportions and sources in place of clusters."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis import formatting
from sfumato.analysis.admixture.groups import groupings
from sfumato.analysis.admixture.sources import (
    MOST_BARS,
    PURE,
    Group,
    Sources,
    describe_sources,
    stacked,
)
from sfumato.analysis.profiles import LEAST_QUOTED
from sfumato.analysis.resampling.compare import Comparison
from sfumato.analysis.scored import Scored
from sfumato.columns.encoding.encoder import collect
from sfumato.columns.reading import Reading
from sfumato.selection.choice import Choice
from sfumato.selection.structure_test.verdict import has_structure
from sfumato.wording import counted

_MOST_GROUPINGS, _LEAST_PURE = 4, 3


class Grouping(NamedTuple):
    title: str  # of the column; empty if the rows are not grouped
    groups: list[Group]


@dataclass(frozen=True, repr=False, eq=False)
class SourceFindings:
    """What `examine` finds for an `Admixture`. No refit is made, so it takes little time."""

    model: Any
    description: Sources
    groupings: list[Grouping]  # the first orders the bars
    choice: Choice
    comparison: Comparison | None
    other_solutions: dict[int, list[Group]]  # with the rows in the same order
    mixed_share: float
    n_examined: int
    n_rows: int
    n_blank: int
    weighted: bool
    left_out: dict[Hashable, str]
    decisions: list[str]
    reading: Reading | None
    source: str
    command: str | None
    selection: str
    anonymous: bool

    @property
    def n_clusters(self) -> int:
        return len(self.description.sizes)

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, numbers and text, ready for JSON."""
        sources, sizes = self.description, self.description.sizes
        return {
            "rows": self.n_rows,
            "rows_examined": self.n_examined,
            "blank_rows": self.n_blank,
            "structure": self.choice.structure,
            "has_structure": has_structure(self.choice.structure),
            "k_scores": {str(k): float(score) for k, score in self.choice.scores.items()},
            "weighted": self.weighted,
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
    scored: Scored,
    comparison: Comparison | None,
    terms: Sequence[Hashable] | None,
    order_by: Any,
    about: dict[str, Any],
) -> SourceFindings:
    model, proportions, weights = scored.estimator, scored.membership, scored.rows.row_weights
    least = LEAST_QUOTED if about["anonymous"] else 1
    weights = weights * (scored.blank_share < 1)  # such a row's proportions are only even shares
    labels: list[Any] = groupings(scored, order_by)[:_MOST_GROUPINGS] or [None]
    found = [
        Grouping(_title(own), stacked(proportions, own, weights, MOST_BARS, least))
        for own in labels
    ]
    others = {
        k: stacked(
            collect(scored.rows, own.model_.memberships)[0],
            labels[0], weights, MOST_BARS // 2, least, like=proportions,
        )
        for k, own in (comparison.models.items() if comparison else ())
    }  # fmt: skip
    chosen = getattr(model, "k_scores_", {}), getattr(model, "structure_", None)
    return SourceFindings(
        model=model,
        description=describe_sources(scored, found[0].groups, terms, about["anonymous"]),
        groupings=found,
        choice=comparison.choice if comparison else Choice(model.n_clusters_, *chosen),
        comparison=comparison,
        other_solutions=others,
        mixed_share=float(weights @ (proportions.max(axis=1) < PURE) / (np.sum(weights) or 1)),
        n_examined=len(proportions),
        **about,
    )


def _title(labels: Any) -> str:
    if labels is None:
        return ""
    return formatting.column_text(labels.name) if isinstance(labels.name, str) else "group"


def source_headline(findings: SourceFindings) -> str:
    if findings.n_clusters == 1:
        return "One source: no mixture was found" if findings.choice.scores else "One source"
    sources = counted(findings.n_clusters, "source")
    if not findings.mixed_share:
        return f"{sources}, and no row mixes them"
    return f"{sources}, mixed in {formatting.percent(findings.mixed_share)} of the rows"


def source_answers(findings: SourceFindings) -> list[tuple[str, str, str, str]]:
    """Each is a question, its answer in short and as a sentence, and a tone."""
    return [_mixing(findings), _number(findings), _anchors(findings)]


def _mixing(findings: SourceFindings) -> tuple[str, str, str, str]:
    question, share = "Are the rows mixed?", formatting.percent(findings.mixed_share)
    if findings.n_clusters == 1:
        return question, "Does not apply", "With one source, every row is wholly of it.", "plain"
    if findings.choice.structure == "none":
        sentence = "One source predicts held-out cells best, so these proportions are noise."
        return question, "No sign of it", sentence, "bad"
    if not findings.mixed_share:
        sentence = f"In every row, one source makes up {formatting.percent(PURE)} or more."
        return question, "None of them", sentence, "plain"
    sentence = (
        f"Each row is made up of the sources, in proportions. In {share} of the rows, no source "
        f"makes up {formatting.percent(PURE)} or more."
    )
    return question, f"{share} of them", sentence, "plain"


def _number(findings: SourceFindings) -> tuple[str, str, str, str]:
    k, scores = findings.n_clusters, findings.choice.scores
    question = f"Why {counted(k, 'source')}?"
    if known := findings.model.known_labels_:
        sentence = f"The labels of known rows gave {counted(len(known), 'source')}"
        more = f", and {k - len(known)} more came from the other rows" * (k > len(known))
        return question, "Given by labels", f"{sentence}{more}.", "plain"
    if findings.comparison:
        numbers = formatting.joined(list(map(str, findings.comparison.models)))
        sentence = f"Of {numbers} sources, {k} were chosen, by held-out cells and by refits."
        if findings.choice.n_clusters != k:
            sentence += (
                f" By held-out cells alone, the best number is {findings.choice.n_clusters}."
            )
        return question, "Best of the range", sentence, "plain"
    if not scores:
        sentence = (
            f"The number of sources was set to {k}, and not tested. Any number gives proportions, "
            "even for rows of one source; -k auto tries it on held-out cells."
        )
        return question, "Set by hand", sentence, "plain"
    sentence = f"Of {min(scores)} to {max(scores)} sources, {k} predicted held-out cells best."
    return question, "The best fit", sentence, "plain"


def _anchors(findings: SourceFindings) -> tuple[str, str, str, str]:
    """Where no row is nearly pure, a source could as well lie farther out."""
    question, pure = "Is each source seen unmixed?", findings.description.sizes["pure"]
    if findings.n_clusters == 1:
        return question, "Does not apply", "One source has no other to mix with.", "plain"
    if not (loose := pure.index[pure < _LEAST_PURE].tolist()):
        sentence = (
            f"Every source makes up {formatting.percent(PURE)} or more of several rows, which pin it "
            "down. Proportions are relative to these rows, which may be mixtures themselves."
        )
        return question, "Yes", sentence, "good"
    which = formatting.joined(list(map(str, loose))) if len(loose) <= 8 else ""
    which = f"source{'s' * (len(loose) > 1)} {which}" if which else f"{len(loose)} sources"
    sentence = (
        f"Hardly any row is {formatting.percent(PURE)} or more of {which}. Such a source is inferred "
        "from mixtures, so its proportions are less exact."
    )
    return question, f"{len(pure) - len(loose)} of {len(pure)}", sentence, "mixed"
