"""How numbers are scaled, and the features that the columns in use become."""

import numpy as np

from sfumato.arrays import Array, starts_of
from sfumato.blocks.features import Features
from sfumato.columns.codebook import Kind
from sfumato.columns.description import SPARSE_SCALES
from sfumato.columns.inputs.containers import Names, column_title
from sfumato.columns.options import ColumnOptions
from sfumato.columns.summary import ColumnSummary


def choose_scale(options: ColumnOptions, kinds: Array, sparse: bool) -> str | None:
    if options.scale in SPARSE_SCALES and not sparse:
        raise ValueError(
            f"scale={options.scale!r} is for sparse input. Pass a SciPy sparse matrix."
        )
    if options.scale != "auto":
        return options.scale
    if sparse:
        return options.sparse_scale
    return "standard" if options.scale_numbers or np.any(kinds != Kind.NUMBER) else None


def scale_factors(summary: ColumnSummary, scale: str | None) -> Array:
    """Each column's multiplier. For "tfidf", `summary.mean` is the share of rows with a term."""
    if scale == "tfidf":
        total = summary.total_weight
        return 1 + np.log((1 + total) / (1 + summary.mean * total))
    units = {"standard": summary.deviation / 2, "range": summary.high / 2 - summary.low / 2}
    half_unit = units.get(scale or "", np.zeros(len(summary.kinds)))
    return 0.5 / np.where((half_unit > 0) & (summary.high > summary.low), half_unit, 0.5)


def refuse_overflow(summary: ColumnSummary, factor: Array, names: Names, single: bool) -> None:
    limit = 1e15 if single else 1e151
    reach = np.where(summary.kinds == Kind.CATEGORY, 1, summary.high / 2 - summary.low / 2) * factor
    column = int(np.argmax(reach))
    if reach[column] > limit or 0 < reach[column] < 1e4 / limit:
        raise ValueError(
            f"Values in {column_title(names, column)} reach {summary.high[column]:.3g}, and a "
            'float cannot hold their squares. Pass scale="standard".'
        )


def features_of(
    summary: ColumnSummary, used: Array, centre: Array, factor: Array, scale: str | None
) -> Features:
    nominal = summary.kinds[used] == Kind.CATEGORY
    sizes = np.where(nominal, summary.n_levels[used], 1)
    zero = {"standard": centre, "range": summary.low}.get(scale or "", 0)

    def by_feature(values: Array) -> Array:
        return np.repeat(np.where(nominal, 0, (values * factor)[used]), sizes)

    extent = np.where(nominal, 1, (summary.high * factor - summary.low * factor)[used])
    mean, variance = by_feature(summary.mean - centre), by_feature(summary.deviation) ** 2
    presence, are_levels = np.ones(len(mean), bool), np.repeat(nominal, sizes)
    owners, labels, weights = summary.levels.of(used)
    shares = weights / summary.observed[owners]
    mean[are_levels], variance[are_levels] = shares, shares * (1 - shares)
    if labels.dtype == object:
        presence[are_levels] = [label is not False for label in labels]
    return Features(
        starts_of(sizes), nominal, extent, mean, variance, by_feature(zero - centre), presence
    )
