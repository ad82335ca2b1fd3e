"""Expand a question's answers into the regressors of the short form's logistic regression."""

import numpy as np

from sfumato.analysis.short_form.form import MAX_KNOTS, AnswerTable, is_rating
from sfumato.analysis.suppression import LEAST_QUOTED
from sfumato.arrays import Array
from sfumato.columns.codebook import Kind

_MAX_LEVELS = 40  # rarer ones count as the average answer
# Prior standard deviations of the effect of each kind of term on the log odds.
_LINEAR_PRIOR, _NONLINEAR_PRIOR, _LEVEL_PRIOR, _MISSING_PRIOR = 3.0, 0.7, 2.0, 1.5


def expand_question(
    answers: Array, weights: Array, kind: Kind, n_levels: int, anonymous: bool = False
) -> AnswerTable:
    """The table from each answer to its regression terms, which are centred and uncorrelated.

    A missing answer is 0 in all terms but an indicator. Each term is scaled so that its coefficient
    has a standard normal prior. The segments are not used, so nothing leaks into cross-validation.
    """
    is_answered = ~np.isnan(answers)
    knots = np.empty(0) if kind >= Kind.ORDERED else _knots(answers[is_answered])
    if anonymous and len(knots) and not is_rating(knots):
        knots = _pooled_knots(answers[is_answered])
    n_rows = len(knots) or n_levels
    places = np.interp(answers, knots, np.arange(n_rows)).round() if len(knots) else answers
    shares = np.bincount(places[is_answered].astype(np.intp), weights[is_answered], n_rows)
    # The name of a box that few have ticked may be something that they typed.
    is_rare_box = anonymous and kind == Kind.TICK and np.sum(answers == 1) < LEAST_QUOTED
    if np.count_nonzero(shares) < 2 or is_rare_box:
        terms = np.empty((n_rows, 0))
    elif kind >= Kind.CATEGORY:
        terms = _level_terms(shares / shares.sum())
    else:
        terms = _curve_terms(knots if len(knots) else np.arange(n_rows), shares / shares.sum())
    terms = np.vstack([terms, np.zeros(terms.shape[1])])
    if is_answered.any() and not (is_answered.all() or is_rare_box):
        terms = np.column_stack([terms, _MISSING_PRIOR * (np.arange(n_rows + 1) == n_rows)])
    return AnswerTable(knots, terms)


def _knots(numbers: Array) -> Array:
    """The distinct values of a number column, or quantiles if there are many."""
    distinct = np.unique(numbers)
    if len(distinct) <= MAX_KNOTS:
        return distinct if len(distinct) else np.zeros(1)
    # A count may be mostly 0, so each extreme value enters the quantiles only once.
    inner = numbers[(numbers > distinct[0]) & (numbers < distinct[-1])]
    trimmed = np.append(inner, distinct[[0, -1]])
    return np.unique(np.quantile(trimmed, np.linspace(0, 1, MAX_KNOTS), method="nearest"))


def _pooled_knots(numbers: Array) -> Array:
    """The medians of groups of `LEAST_QUOTED` or more rows, so that no knot is an extreme value."""
    if not (n_groups := min(len(numbers) // LEAST_QUOTED, MAX_KNOTS)):
        return np.zeros(1)
    groups = np.array_split(np.sort(numbers), n_groups)
    # The median of an odd number of values is one of them.
    knots = np.unique([np.median(group[len(group) % 2 :]) for group in groups])
    knots[-1] += 0.5 * is_rating(knots)  # the workbook takes no number beyond a rating's ends
    return knots


def _level_terms(shares: Array) -> Array:
    """The principal components of the one-hot codes, for levels with these `shares`."""
    common = np.argsort(-shares, kind="stable")[:_MAX_LEVELS]
    centred = (np.arange(len(shares))[:, None] == common) - shares[common]
    variances, axes = np.linalg.eigh(centred.T * shares @ centred)
    return _LEVEL_PRIOR * centred @ axes[:, variances > 1e-12]


def _curve_terms(values: Array, shares: Array) -> Array:
    """A linear term and a cubic in the ranks, orthonormalised by Gram-Schmidt.

    The cubic suits skewed numbers, and a segment that lies in the middle of a scale.
    """
    ranks = np.cumsum(shares) - shares / 2
    terms = [np.ones(len(values))]
    for curve in (values - values[0]) / np.ptp(values), ranks, ranks**2, ranks**3:
        for earlier in terms:
            curve = curve - earlier * (shares @ (curve * earlier))
        if (norm := np.sqrt(shares @ curve**2)) > 1e-7:
            terms.append(curve / norm)
    priors = np.array([_LINEAR_PRIOR, *[_NONLINEAR_PRIOR] * 3])
    return np.column_stack(terms)[:, 1:] * priors[: len(terms) - 1]
