"""What `sfumato fit` says about a fit: the facts for --json, and their short form in words."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sfumato.analysis.description import LEAST_TELLING_WEIGHT, SUGGESTED
from sfumato.analysis.words import column_text, percent
from sfumato.cli.decisions import decision_lines, described_lines, left_out_lines
from sfumato.cli.terminal import aligned, some_notes
from sfumato.columns.changes import summarised
from sfumato.columns.column import Role
from sfumato.wording import counted

_SHOWN_COLUMNS, _SHOWN_DECISIONS = 5, 5
_IN_SHORT = {  # without a report; a warning tells of "none"
    "groups": ["The rows form distinct groups."],
    "continuum": ["The rows form a continuum, and the clusters are slices of it."],
}


def fit_facts(
    model: Any,
    counts: np.ndarray,
    findings: Any,
    terms: Sequence[str] | None,
    shares: np.ndarray | None = None,
) -> dict[str, Any]:
    """`shares` are an admixture's mean proportions, which stand in for the clusters' sizes."""
    is_weighted = bool(model.columns_.with_role(Role.WEIGHT))
    weights = model.training_sizes_[1] if is_weighted else counts
    weights = weights if shares is None else shares
    names = model.cluster_names_ or [None] * len(counts)
    clusters = [
        {"cluster": cluster, "rows": int(count), "share": weight / weights.sum(), "traits": ""}
        | {"name": name, "suggested_name": None}
        for cluster, (count, weight, name) in enumerate(zip(counts, weights, names, strict=True))
    ]
    facts = {
        "method": type(model).__name__,
        "rows": int(counts.sum()),
        "weighted": is_weighted,
        "proportions": shares is not None,
        "n_used": len(model.columns_.used),
        "unit": model.columns_.unit,
        "n_clusters": len(counts),
        "structure": findings.choice.structure if findings else getattr(model, "structure_", None),
        "m": getattr(model, "m_", None),
        "clusters": clusters,
        "column_weights": _column_weights(model, terms),
        "described": model.described_columns_,
        "left_out": model.ignored_columns_,
        "decisions": summarised(model.columns_.named_changes()),
        "verdict": [],
        "anonymous": bool(findings and findings.anonymous),
    }
    if findings is not None:
        from sfumato.report import verdict

        facts |= {"verdict": verdict(findings), "findings": findings.to_dict()}
        description = findings.description
        for cluster, suggestion in enumerate(description.suggested_names):
            about = {"traits": description.headline(cluster), "suggested_name": suggestion}
            clusters[cluster] |= about
    return facts


def _column_weights(model: Any, terms: Sequence[str] | None) -> dict[Hashable, float]:
    """The weight of each column in use, the weightiest first; empty if the method has none."""
    if (weights := getattr(model, "feature_weights_", None)) is None:
        return {}
    name = terms.__getitem__ if terms else model.columns_.name
    used = model.columns_.used
    ranked = used[np.argsort(-weights[used], kind="stable")].tolist()
    return {name(column): float(weights[column]) for column in ranked}


def fit_lines(facts: dict[str, Any]) -> list[str]:
    sizes = f"{counted(facts['rows'], 'row')} and {counted(facts['n_used'], facts['unit'])}"
    if facts["proportions"]:
        lines = [f"{counted(facts['n_clusters'], 'source')} from {sizes}.", *facts["verdict"], ""]
        lines += [*_source_lines(facts["clusters"]), ""]
    else:
        verdict = facts["verdict"] or _IN_SHORT.get(facts["structure"], [])
        lines = [f"{counted(facts['n_clusters'], 'cluster')} from {sizes}.", *verdict, ""]
        lines += [*_cluster_lines(facts["clusters"]), ""]
    if facts["weighted"]:
        lines += ["Shares are weighted; counts of rows are not.", ""]
    lines += _weight_lines(list(facts["column_weights"].items()))
    if decisions := decision_lines(facts["decisions"], _SHOWN_DECISIONS, "sfumato inspect"):
        lines += [*decisions, ""]
    lines += described_lines(facts["described"])
    lines += left_out_lines(facts["left_out"]) + some_notes(facts["notes"])
    if facts["anonymous"]:
        lines.append(
            "Only the report and the tables are anonymous. Treat the other files like the data."
        )
    return [*lines, f"Wrote {', '.join(map(str, facts['files'].values()))}"]


def _cluster_lines(clusters: list[dict[str, Any]]) -> list[str]:
    rows = [["Cluster", "Rows", "Share", "What sets it apart" if clusters[0]["traits"] else ""]]
    for cluster in clusters:
        size = [str(cluster["cluster"]), f"{cluster['rows']:,}", percent(cluster["share"])]
        suggestion = cluster["suggested_name"] and cluster["suggested_name"] + SUGGESTED
        rows.append([*size, cluster["name"] or suggestion or ""])
        if cluster["traits"]:
            rows.append(["", "", "", cluster["traits"]])
    return aligned(rows, right=[0, 1, 2])


def _source_lines(sources: list[dict[str, Any]]) -> list[str]:
    rows = [["Source", "Mean proportion", "What marks it" if sources[0]["traits"] else ""]]
    for own in sources:
        about = ": ".join(filter(None, [own["name"], own["traits"]]))
        rows.append([str(own["cluster"]), percent(own["share"]), about])
    return aligned(rows, right=[0, 1])


def _weight_lines(weights: list[tuple[Hashable, float]]) -> list[str]:
    """Nothing where no column leads, as among thousands of words or markers."""
    n_level = sum(weight > 0.99 * weights[0][1] for _, weight in weights)
    if n_level == len(weights) or weights[0][1] < LEAST_TELLING_WEIGHT:
        return []
    tie = f" ({n_level:,} share the top weight)" if n_level > _SHOWN_COLUMNS else ""
    rows = [
        [f"{100 * weight:.3g}%", column_text(name)] for name, weight in weights[:_SHOWN_COLUMNS]
    ]
    return [f"Weightiest columns{tie}:", *("  " + line for line in aligned(rows, right=[0])), ""]
