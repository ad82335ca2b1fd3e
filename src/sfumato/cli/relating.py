"""`sfumato fit --covariate` and `--outcome`: the columns to relate to the clusters."""

import warnings
from dataclasses import replace
from typing import Any

from sfumato.analysis.inference.relations import Relations
from sfumato.analysis.inference.three_step import relate
from sfumato.cli.arguments import FitArguments
from sfumato.columns.codebook import attached_codebook
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.containers import is_anndata
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.options import ColumnOptions

_GIVE_PROBABILITIES = "weighted", "lca"


def describe_related(options: ColumnOptions, settings: FitArguments, table: Any) -> ColumnOptions:
    """The options with the covariates and outcomes kept out of the basis."""
    if not (settings.covariate or settings.outcome):
        return options
    if settings.method not in _GIVE_PROBABILITIES:
        raise ValueError(
            "--covariate and --outcome need memberships that are probabilities, which --method "
            f"{settings.method} does not give. Use --method lca, or the default."
        )
    if not (is_anndata(table) or hasattr(table, "columns")):
        raise ValueError("--covariate and --outcome apply to tables, not to a matrix.")
    names, codebook = (
        list(table.obs if is_anndata(table) else table.columns),
        attached_codebook(table),
    )
    related = match_columns(settings.covariate or (), names, "--covariate", codebook)
    related += match_columns(settings.outcome or (), names, "--outcome", codebook)
    return options if is_anndata(table) else replace(options, described=related)


def relations_of(model: Any, table: EncodedTable, settings: FitArguments) -> Relations | None:
    """None if nothing was asked. What cannot be estimated only warns, so that the fit is saved."""
    if not (settings.covariate or settings.outcome):
        return None
    asked = settings.covariate or None, settings.outcome or None
    try:
        return relate(model, table, *asked, anonymous=settings.anonymous)
    except ValueError as error:
        warnings.warn(f"No covariates or outcomes were estimated. {error}", stacklevel=1)
        return None


def relation_facts(relations: Relations | None) -> dict[str, Any] | None:
    if relations is None:
        return None
    frames = "covariates", "outcomes", "differences", "tests"
    facts = {name: getattr(relations, name).to_dict("records") for name in frames}
    return facts | {"reference": relations.reference, "notes": relations.notes}
