"""What `sfumato fit` prints: the facts for --json, and the same in short lines of text."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sfumato.analysis.describe.description import LEAST_SHOWN_WEIGHT, SUGGESTED
from sfumato.analysis.formatting import column_text, percent
from sfumato.analysis.inference.model_tables import Estimates
from sfumato.cli.column_lines import SHOWN_DECISIONS, decision_lines, first_columns, left_out_lines
from sfumato.cli.terminal import aligned, note_lines
from sfumato.columns.codebook import Role
from sfumato.columns.notes import summarise_changes
from sfumato.report import verdict
from sfumato.wording import counted

_SHOWN_COLUMNS = 5
# The verdict under --no-report. If no structure is found, the fit itself warns.
_SHORT_VERDICTS = {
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
    """The object that --json prints. `findings` is None under --no-report.

    `shares` are an admixture's mean proportions, which stand in for the clusters' sizes.
    """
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
        "labels": {model.columns_.name(c): label for c, label in model.columns_.labels.items()},
        "adjusted_for": covariates.names if (covariates := model.columns_.covariates) else [],
        "described": model.described_columns_,
        "left_out": model.ignored_columns_,
        "decisions": summarise_changes(model.columns_.named_changes()),
        "verdict": [],
        "anonymous": bool(findings and findings.anonymous),
    }
    if findings is not None:
        facts |= {"verdict": verdict(findings), "findings": findings.to_dict()}
        description = findings.description
        for cluster, suggestion in enumerate(description.suggested_names):
            described = {"traits": description.headline(cluster), "suggested_name": suggestion}
            clusters[cluster] |= described
    return facts


def _column_weights(model: Any, terms: Sequence[str] | None) -> dict[Hashable, float]:
    """The weight of each column in use, the largest first; empty if the method has none."""
    if (weights := getattr(model, "feature_weights_", None)) is None:
        return {}
    name = terms.__getitem__ if terms else model.columns_.name
    used = model.columns_.used
    ranked = used[np.argsort(-weights[used], kind="stable")].tolist()
    return {name(column): float(weights[column]) for column in ranked}


def fit_lines(facts: dict[str, Any], estimates: Estimates | None) -> list[str]:
    sizes = f"{counted(facts['rows'], 'row')} and {counted(facts['n_used'], facts['unit'])}"
    if facts["proportions"]:
        lines = [f"{counted(facts['n_clusters'], 'source')} from {sizes}.", *facts["verdict"], ""]
        lines += [*_source_lines(facts["clusters"]), ""]
    else:
        sentences = facts["verdict"] or _SHORT_VERDICTS.get(facts["structure"], [])
        lines = [f"{counted(facts['n_clusters'], 'cluster')} from {sizes}.", *sentences, ""]
        if estimates:
            lines += [*repr(estimates).splitlines(), "", "The rows assigned to each class"]
        lines += [*_cluster_lines(facts["clusters"]), ""]
    if facts["weighted"]:
        lines += ["Shares are weighted; counts of rows are not.", ""]
    labels = facts["labels"]
    lines += _weight_lines([(labels.get(n, n), w) for n, w in facts["column_weights"].items()])
    if decisions := decision_lines(facts["decisions"], SHOWN_DECISIONS, "sfumato inspect"):
        lines += [*decisions, ""]
    if facts["adjusted_for"]:
        lines.append(f"Adjusted for: {first_columns(facts['adjusted_for'])}")
    if facts["described"]:
        lines.append(f"Described, but not clustered on: {first_columns(facts['described'])}")
    lines += left_out_lines(facts["left_out"]) + note_lines(facts["notes"])
    if facts["anonymous"]:
        lines.append(
            "Only the report, the workbooks, findings.json and a later typing tool are anonymous. "
            "Treat the other files like the data."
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
    for source in sources:
        about = ": ".join(filter(None, [source["name"], source["traits"]]))
        rows.append([str(source["cluster"]), percent(source["share"]), about])
    return aligned(rows, right=[0, 1])


def _weight_lines(weights: list[tuple[Hashable, float]]) -> list[str]:
    """The columns of largest weight. Empty if none stands out, as among thousands of words."""
    n_tied = sum(weight > 0.99 * weights[0][1] for _, weight in weights)
    if n_tied == len(weights) or weights[0][1] < LEAST_SHOWN_WEIGHT:
        return []
    tie = f" ({n_tied:,} share the top weight)" if n_tied > _SHOWN_COLUMNS else ""
    rows = [
        [f"{100 * weight:.3g}%", column_text(name)] for name, weight in weights[:_SHOWN_COLUMNS]
    ]
    return [f"Weightiest columns{tie}:", *("  " + line for line in aligned(rows, right=[0])), ""]
