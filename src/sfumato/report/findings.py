"""`examine`: every analysis that the report shows, done once."""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.admixture.mixing import looks_mixed
from sfumato.analysis.admixture.sources import gives_proportions
from sfumato.analysis.describe.description import Description, describe_scored
from sfumato.analysis.describe.nuisances import Nuisance, followed_nuisance
from sfumato.analysis.describe.row_map import MAP_ROWS, RowMap, pool_points, project_rows
from sfumato.analysis.explain import (
    RowsBetweenClusters,
    explain_scored,
    in_between,
    least_typical,
    mark_outliers,
)
from sfumato.analysis.inference.estimates import estimates_of, has_estimates
from sfumato.analysis.inference.model_tables import Estimates
from sfumato.analysis.profiles import EncodedAnswers
from sfumato.analysis.resampling.compare import Comparison
from sfumato.analysis.resampling.lineage import (
    Lineage,
    lineage_of_models,
    lineage_of_neighbours,
    lineage_of_steps,
)
from sfumato.analysis.resampling.stability import not_measured, stability_of
from sfumato.analysis.resampling.subsamples import MAX_RESAMPLED_ROWS
from sfumato.analysis.scored import ScoredTable, check_clusterer, score_table
from sfumato.analysis.subgroups import clusters_with_groups
from sfumato.arrays import Array
from sfumato.columns.inputs.containers import row_names_of
from sfumato.columns.logs.repeats import repeated_id
from sfumato.columns.parsing.contacts import holds_contact
from sfumato.columns.rules.private import has_personal_name
from sfumato.engines.threads import running
from sfumato.estimators.inputs import is_precomputed
from sfumato.estimators.refit import choose_n_clusters_in
from sfumato.families.nested import steps_of
from sfumato.optimize.collapse import coinciding_pairs, membership_products
from sfumato.report.admixture import SourceFindings, examine_sources
from sfumato.report.fit_findings import FitFindings, fitted_choice, shared_fields
from sfumato.selection.choice import Choice

_N_EXAMPLE_ROWS, _N_CELLS_PER_ROW = 5, 3
_FAMILY, _INDIVIDUAL = "FID", "IID"  # the ID columns of a PLINK file


@dataclass(frozen=True, repr=False, eq=False)
class Findings(FitFindings):
    """What `examine` found. It holds summaries and samples, never the whole table.

    Attributes
    ----------
    description : Description
        As from `describe`.
    stability : DataFrame of shape (n_clusters, 4)
        As from `stability`.
    splittable : list of int
        The clusters that hold distinct groups themselves.
    unusual : DataFrame
        As from `explain`, for the least typical of the rows that are far from every cluster.
    left_out : dict
        Each column that was not used, with the reason.
    n_rows, n_examined, n_blank, n_unusual : int
        Rows in the input; in the sample that was examined; with no answer; far from every cluster.

    Examples
    --------
    >>> import sfumato.report
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> sfumato.report.examine(model, table).to_dict()["has_structure"]
    True
    """

    description: Description
    stability: pd.DataFrame
    lineage: Lineage | None  # how the clusters split as their number grows
    splittable: list[int]
    coinciding: list[tuple[int, int]]  # pairs of clusters with the same memberships
    layout: RowMap
    between: RowsBetweenClusters
    between_membership: Array  # (examples, clusters)
    unusual: pd.DataFrame
    n_unusual: int | None  # None for a precomputed kernel
    row_names: dict[int, str]  # of the rows that are shown, by position
    looks_mixed: bool  # rows are blends of the clusters, so `Admixture` would suit them
    repeated_id: Hashable | None  # the column by which the rows are lines of a log
    estimates: Estimates | None  # for a latent class model of a table

    @property
    def adjusted_for(self) -> list[Hashable]:
        """The columns whose effects the model takes out."""
        covariates = None if is_precomputed(self.model) else self.model.columns_.covariates
        return covariates.names if covariates else []

    @property
    def nuisance(self) -> Nuisance | None:
        """A column such as a batch, if the clusters merely follow it."""
        return followed_nuisance(self.description, self.adjusted_for)

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, numbers and text, ready for JSON."""
        clusters = self.description.sizes.join(self.stability).reset_index()
        clusters["suggested_name"] = self.description.suggested_names
        style = self.description.response_style
        names = self.unusual["row"].map(self.row_names)
        return super().to_dict() | {
            "splittable": self.splittable,
            "looks_mixed": self.looks_mixed,
            "repeated_id": self.repeated_id,
            "follows_column": self.nuisance and str(self.nuisance.column),
            "response_style": style and {"kind": style.kind, "share": style.share},
            "clusters": _records(clusters),
            "traits": _records(self.description.traits),
            "in_between_share": self.between.share,
            "in_between_pairs": _records(self.between.pairs),
            "estimates": self.estimates and _estimate_records(self.estimates),
            "unusual_rows": self.n_unusual,
            "unusual_cells": _records(self.unusual.assign(name=names)),
        }


def _estimate_records(estimates: Estimates) -> dict[str, Any]:
    frames = "shares", "items", "variances"
    records = {name: _records(getattr(estimates, name)) for name in frames}
    return {"fit": estimates.fit.dropna().to_dict(), **records, "notes": estimates.notes}


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(frame.to_json(orient="records", date_format="iso", default_handler=str))


def examine(
    model: Any,
    table: Any,
    sample_weight: Any = None,
    *,
    anonymous: bool = False,
    source: str | None = None,
    command: str | None = None,
    left_out: Mapping[Hashable, str] | None = None,
    n_rows: int | None = None,
    terms: Sequence[Hashable] | None = None,
    membership: Array | None = None,
    order_by: Any = None,
) -> Findings | SourceFindings:
    """Analyse a fit for `render_html` and `verdict`. The same input gives the same findings.

    Parameters
    ----------
    model : fitted clusterer or Comparison
        Any of sfumato's, or what `compare` found in this table.
    table : DataFrame, array, sparse matrix or Dask collection
        The rows to report on. One that is read in partitions is sampled.
    sample_weight : array-like of shape (n_rows,), or a column's name, default=None
        How much each row counts. None takes the model's weight column, if the table has it.
    anonymous : bool, default=False
        Name and quote no row, as in `html_report`.
    terms : sequence of shape (n_columns,), default=None
        A name for each column, such as a vectorizer's `get_feature_names_out()`.
    source : str, default=None
        What the page calls the data. None takes the name of the file that was read.
    command : str, default=None
        The command line that repeats the run.
    left_out : dict, default=None
        Reasons, by column, to show in place of the model's own.
    n_rows : int, default=None
        Rows of the whole input, if `table` is a sample of it.
    membership : ndarray of shape (n_rows, n_clusters), default=None
        `model.predict_proba(table)`, if it is at hand.
    order_by : column name, labels of shape (n_rows,) or DataFrame, default=None
        For an `Admixture`, as in `html_report`.

    Returns
    -------
    findings : Findings
        For an `Admixture`, findings on its sources instead. They too have `to_dict`.

    Examples
    --------
    >>> import sfumato.report
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> findings = sfumato.report.examine(model, table)
    >>> findings.n_rows, findings.left_out
    (600, {'Respondent ID': 'identifier'})
    """
    comparison = model if isinstance(model, Comparison) else None
    model = comparison.models[comparison.chosen] if comparison else model
    check_clusterer(model)
    rng = np.random.default_rng(0)
    with running(model.n_jobs):
        scored = score_table(model, table, sample_weight, membership, n_rows)
        scored.require_answers()
        shared = shared_fields(scored, comparison, terms, left_out, source, command, anonymous)
        if gives_proportions(model):
            return examine_sources(scored, terms, order_by, shared)
        if order_by is not None:
            raise ValueError("order_by orders the proportions of an Admixture. Leave it unset.")
        sample = scored.draw(MAX_RESAMPLED_ROWS, rng)
        answers = EncodedAnswers.of(scored, anonymous)
        description = describe_scored(scored, terms=terms, answers=answers)
        between = in_between(scored, _N_EXAMPLE_ROWS)
        unusual, n_unusual = _unusual_rows(scored, description.names, anonymous)
        is_mixed = looks_mixed(scored)  # blends call for `Admixture`, and not for more clusters
        findings = Findings(
            description=description,
            stability=_stability(scored, comparison, rng),
            choice=comparison.choice if comparison else _choice_of_k(scored, rng),
            lineage=_lineage(scored, answers, comparison, terms),
            splittable=[] if is_mixed else clusters_with_groups(scored),
            coinciding=coinciding_pairs(membership_products(scored.membership[sample].T, None)),
            layout=project_rows(scored, MAP_ROWS, rng),
            between=between,
            between_membership=scored.membership[between.examples],
            unusual=unusual,
            n_unusual=n_unusual,
            row_names=row_names(scored, [*between.examples.tolist(), *unusual["row"]]),
            looks_mixed=is_mixed,
            repeated_id=repeated_id(scored.table),
            estimates=estimates_of(scored, anonymous, terms) if has_estimates(model) else None,
            **shared,
        )
    return _drop_single_rows(findings) if anonymous else findings


def _drop_single_rows(findings: Findings) -> Findings:
    """Aggregate the map's points and drop example rows. Profiles already hide small counts."""
    return replace(
        findings,
        layout=pool_points(findings.layout),
        between=findings.between._replace(examples=findings.between.examples[:0]),
        between_membership=findings.between_membership[:0],
        row_names={},
    )


def _stability(
    scored: ScoredTable, comparison: Comparison | None, rng: np.random.Generator
) -> pd.DataFrame:
    if comparison:
        return comparison.stability[comparison.chosen]
    if not scored.fitted_on_table:
        return not_measured(scored.n_clusters)
    return stability_of(scored, "auto", rng)


def _lineage(
    scored: ScoredTable,
    answers: EncodedAnswers,
    comparison: Comparison | None,
    terms: Sequence[Hashable] | None,
) -> Lineage | None:
    """How clusters split across the compared solutions, or else the best neighbouring ones."""
    if steps_of(scored.estimator.model_.family):
        return lineage_of_steps(scored, answers, terms)
    if comparison and len(comparison.models) > 1:
        return lineage_of_models(scored, answers, comparison.models.values(), terms)
    return lineage_of_neighbours(scored, answers, getattr(scored.estimator, "k_scores_", {}), terms)


def _choice_of_k(scored: ScoredTable, rng: np.random.Generator) -> Choice:
    """What `n_clusters="auto"` found, or would find if the user set the number."""
    model = scored.estimator
    if hasattr(model, "k_scores_") or not scored.fitted_on_table:
        return fitted_choice(model)
    return choose_n_clusters_in(
        model, scored.rows.take(scored.draw(MAX_RESAMPLED_ROWS, rng)), rng, scored.n_clusters
    )


def _unusual_rows(
    scored: ScoredTable, names: pd.Index, anonymous: bool
) -> tuple[pd.DataFrame, int | None]:
    """The cells that stand out in the farthest outliers, and the number of all outliers."""
    if not scored.fitted_on_table:
        return pd.DataFrame({"row": []}, dtype=int), None
    n_shown = 0 if anonymous else _N_EXAMPLE_ROWS
    is_far, rows = mark_outliers(scored), least_typical(scored, _N_EXAMPLE_ROWS)[:n_shown]
    return explain_scored(scored, rows[is_far[rows]], _N_CELLS_PER_ROW, names), int(is_far.sum())


def row_names(scored: ScoredTable, rows: list[int]) -> dict[int, str]:
    """What the report calls these rows: by ID, else by the frame's index, else by number.

    Free text and personal details are never used as a name.
    """
    shown = np.unique(np.array(rows, np.int64))
    positions = scored.positions[shown]
    if rows and (selection := scored.table.original.selection):
        positions = selection.positions_of(positions)
    has_all_rows = scored.n_rows == scored.table.rows.n_rows
    names = [
        f"{'Row' if has_all_rows else 'Sample row'} {position + 1:,}" for position in positions
    ]
    numbered = dict(zip(shown.tolist(), names, strict=True))
    if not rows or scored.table.original.names is None:
        return numbered
    if (ids := row_names_of(scored.table.original.source)) is not None:
        title, labels = "Cell" if ids.name == "cell" else str(ids.name), ids[positions]
    else:
        title, labels = _id_labels(scored, scored.original_rows(shown), positions)
    if not title or has_personal_name(title) or any(holds_contact(str(label)) for label in labels):
        return numbered
    known = [pair for pair in zip(numbered, labels, strict=True) if pd.isna(pair[1]) is not True]
    return numbered | {row: f"{title} {formatting.cell_text(label)}" for row, label in known}


def _id_labels(scored: ScoredTable, shown: Any, positions: Array) -> tuple[str, Any]:
    """The title of the ID column or index, and the rows' values in it. Empty if there is none."""
    if not isinstance(shown, pd.DataFrame):
        return "", []
    ids: list[Hashable] = [name for name in scored.columns.impersonal_ids() if name in shown]
    if _INDIVIDUAL in ids:
        return _INDIVIDUAL, _individual_ids(scored, shown)
    if ids:
        return formatting.column_text(ids[0], 24), shown[ids[0]].array
    if np.array_equal(shown.index, positions):
        return "", []
    return formatting.shortened(shown.index.name or "Index", 24), shown.index


def _individual_ids(scored: ScoredTable, shown: pd.DataFrame) -> list[Any]:
    """Each IID, with its FID if it is ambiguous: an IID need only be unique within its family."""
    if _FAMILY not in shown:
        return shown[_INDIVIDUAL].tolist()
    batches = scored.table.stream(id, [_INDIVIDUAL])
    uses = pd.concat([batch.cells[_INDIVIDUAL] for batch in batches]).value_counts()
    return [
        f"{individual} ({_FAMILY} {family})" if uses.get(individual, 0) > 1 else individual
        for family, individual in zip(shown[_FAMILY], shown[_INDIVIDUAL], strict=True)
    ]
