"""A question's answers as rows of a small table, and as the terms of a regression."""

from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.column import Kind

MOST_KNOTS = 11  # so that a rating from 0 to 10 has one at each value
_MOST_LEVELS = 40  # rarer ones count as the average answer
# What a term is expected to add to the log odds, before any row is seen.
_SLOPE, _BEND, _LEVEL, _BLANK = 3.0, 0.7, 2.0, 1.5


class AnswerTable(NamedTuple):
    """A row of values for each level or knot, and a last row for a blank."""

    knots: Array  # rising numbers, between which values are interpolated; none for levels
    values: Array

    def looked_up(self, answers: Array) -> Array:
        """Shape (answers, values). A number beyond the knots counts as the nearest."""
        blank = len(self.values) - 1
        places = np.interp(answers, self.knots, np.arange(blank)) if len(self.knots) else answers
        places = np.where(np.isnan(answers), blank, places)
        rows = places.astype(np.intp)
        found = self.values.take(rows, axis=0)
        if (beyond := places - rows).any():
            found += beyond[:, None] * np.diff(self.values, axis=0).take(rows, axis=0, mode="clip")
        return found


def terms_of(answers: Array, weights: Array, kind: Kind, n_levels: int) -> AnswerTable:
    """Uncorrelated terms that are 0 for the average answer, and so for a blank but for its own.

    Each is scaled so that its coefficient has a standard normal prior. No segment is looked at.
    """
    is_given = ~np.isnan(answers)
    knots = np.empty(0) if kind >= Kind.ORDERED else _knots(answers[is_given])
    n_rows = len(knots) or n_levels
    places = np.interp(answers, knots, np.arange(n_rows)).round() if len(knots) else answers
    shares = np.bincount(places[is_given].astype(np.intp), weights[is_given], n_rows)
    if np.count_nonzero(shares) < 2:
        terms = np.empty((n_rows, 0))
    elif kind >= Kind.CATEGORY:
        terms = _level_terms(shares / shares.sum())
    else:
        terms = _curve_terms(knots if len(knots) else np.arange(n_rows), shares / shares.sum())
    terms = np.vstack([terms, np.zeros(terms.shape[1])])
    if is_given.any() and not is_given.all():
        terms = np.column_stack([terms, _BLANK * (np.arange(n_rows + 1) == n_rows)])
    return AnswerTable(knots, terms)


def _knots(numbers: Array) -> Array:
    distinct = np.unique(numbers)
    if len(distinct) <= MOST_KNOTS:
        return distinct if len(distinct) else np.zeros(1)
    # Most of a count's cells may be 0, so those at either end stand in the quantiles only once.
    inner = numbers[(numbers > distinct[0]) & (numbers < distinct[-1])]
    spread = np.append(inner, distinct[[0, -1]])
    return np.unique(np.quantile(spread, np.linspace(0, 1, MOST_KNOTS), method="nearest"))


def _level_terms(shares: Array) -> Array:
    common = np.argsort(-shares, kind="stable")[:_MOST_LEVELS]
    centred = (np.arange(len(shares))[:, None] == common) - shares[common]
    variances, axes = np.linalg.eigh(centred.T * shares @ centred)
    return _LEVEL * centred @ axes[:, variances > 1e-12]


def _curve_terms(values: Array, shares: Array) -> Array:
    """A straight line, and bends by rank, which suit skewed numbers and a segment of the middle."""
    ranks = np.cumsum(shares) - shares / 2
    terms = [np.ones(len(values))]
    for curve in (values - values[0]) / np.ptp(values), ranks, ranks**2, ranks**3:
        for earlier in terms:
            curve = curve - earlier * (shares @ (curve * earlier))
        if (spread := np.sqrt(shares @ curve**2)) > 1e-7:
            terms.append(curve / spread)
    return np.column_stack(terms)[:, 1:] * np.array([_SLOPE, _BEND, _BEND, _BEND])[: len(terms) - 1]
