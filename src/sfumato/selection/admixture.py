"""Model selection for `Admixture`: the distribution of the cells, and the number of sources.

The distribution is binomial for genotypes, multinomial for word counts, and otherwise categorical.
The number of sources is chosen by cross-validation on held-out cells.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.blocks.codes import Codes
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.columns.encoding.counts import LEAST_TERMS, CountProfile
from sfumato.columns.inputs.containers import column_title
from sfumato.columns.inputs.genotypes import is_from_variants
from sfumato.default.preprocessing import Recoded
from sfumato.engines.partitions import OnePart
from sfumato.families.admixture import Admixed, AdmixedGenotypes, AdmixedLevels, AdmixedTopics
from sfumato.optimize.admixture import AdmixtureState, PrincipalScores, fit_admixture
from sfumato.optimize.restarts import SearchSettings
from sfumato.selection.choice import Choice
from sfumato.transforms.base import Transforms
from sfumato.transforms.preprocessing import are_discrete, number_cells
from sfumato.transforms.recoding import NumbersAsLevels
from sfumato.wording import listed, spelled

# The distribution.
_EXAMINED_ROWS = 256
_MIN_MARKERS = 50  # columns, from which a table may be taken for genotypes
_MAX_NON_MARKER_FRACTION = 0.1  # of its columns
_BIN_QUANTILES = (
    0.1,
    0.3,
    0.5,
    0.7,
    0.9,
)  # a measurement is rounded to the nearest of these quantiles

# The number of sources.
_MAX_SOURCES = 20
_PATIENCE = 2  # further sources that are tried without a gain
_TARGET_DRAWS = 2**17  # a smaller table is split several times
_MAX_SPLITS = 6
_TOL = 3e-4  # predictions converge long before the likelihood does
_MIN_GAIN_Z = 2.0
# Sources that are estimated from few rows overfit. So each fit is shrunk towards the table's mean
# by whichever of these fractions predicts best.
_SHRINKAGES = 0.003, 0.03, 0.1, 0.25, 0.5
_MIN_UNMIXED_PROPORTION = (
    0.8  # mean top proportion, from which the rows are groups and not a continuum
)


class Prepared(NamedTuple):
    """An unfitted family, with the rows in the form that it takes."""

    family: Admixed
    transforms: Transforms
    rows: Matrix  # after the transforms


def distribution_of(columns: Columns, rows: Matrix) -> str:
    """The name of the distribution that suits the cells' values, however they are stored."""
    if (distribution := _guess_distribution(columns, rows)) == "categorical":
        _refuse_near_genotypes(columns, rows)
    return distribution


def _refuse_near_genotypes(columns: Columns, rows: Matrix) -> None:
    """Raise if the table is genotypes but for a few columns, or for -1 as a missing call.

    Read as categorical, a missing call or a column of populations would silently shape the sources.
    """
    used = columns.used
    if len(used) < _MIN_MARKERS or columns.ranges is None:
        return
    low, high = columns.ranges[:, used]
    is_marker = (columns.kinds[used] == Kind.NUMBER) & np.isin(low, (-1, 0, 1)) & (high <= 2)
    if np.mean(~is_marker) > _MAX_NON_MARKER_FRACTION or np.mean(is_marker & (high == 2)) < 0.5:
        return
    if len(others := used[~is_marker].tolist()):
        cause = f"not {listed(list(map(columns.name, others)))}. Leave such columns out with "
        cause += spelled("ignore")
    elif low.min() < 0 and _are_whole(columns, rows):
        cause = "there is also -1. If that is a missing call, make it NaN or give --missing -1"
    else:
        return
    raise ValueError(
        f"Most columns hold 0, 1 or 2, as genotypes do, but {cause}. To take all cells as levels, "
        "give --set distribution=categorical (distribution= in Python)."
    )


def _guess_distribution(columns: Columns, rows: Matrix) -> str:
    if np.any(columns.kinds[columns.used] != Kind.NUMBER):
        return "categorical"
    if columns.sparse:
        subset = rows.take(np.arange(0, rows.n_rows, rows.n_rows // _EXAMINED_ROWS + 1))
        entries = subset.blocks[0].to_csr(rows.width)  # type: ignore[union-attr]
        are_alleles = _highest(columns) == 2 and CountProfile.of(abs(entries)).are_graded()
        return "binomial" if are_alleles else "multinomial"
    if _lowest(columns) < 0:
        return "categorical"
    if _highest(columns) == 2 and _are_whole(columns, rows):
        return "binomial"
    if len(columns.used) >= LEAST_TERMS and not columns.has_missing:
        subset = rows.take(np.arange(0, rows.n_rows, rows.n_rows // _EXAMINED_ROWS + 1))
        counts = _numbers(columns, subset).round(3)
        if CountProfile.of(csr_array(counts)).are_counts(len(columns.used)):
            return "multinomial"
    return "binomial" if _highest(columns) == 1 and _are_whole(columns, rows) else "categorical"


def prepare_rows(distribution: str, columns: Columns, rows: Matrix) -> Prepared:
    """The family for this distribution, and the rows recoded for it."""
    if distribution == "categorical":
        return _as_categorical(columns, rows)
    for column in columns.used[columns.kinds[columns.used] != Kind.NUMBER]:
        raise ValueError(
            f"distribution={distribution!r} needs counts, but {column_title(columns.names, column)}"
            f" holds no numbers. Leave it out with {spelled('ignore')}."
        )
    features, units = columns.features, columns.factor[columns.used]
    space, zeros = Euclidean.of(features), -columns.centre[columns.used] * units
    family: Admixed
    if distribution == "binomial":
        draws = np.full(len(units), 1.0 if _highest(columns) <= 1 else 2.0)
        family = AdmixedGenotypes(space, zeros=zeros, units=units, draws=draws)
    else:
        length = max(((features.mean - zeros) / units).sum(), 1e-30)
        family = AdmixedTopics(space, zeros=zeros, units=units, draws=np.full(len(units), length))
    return Prepared(family, (), rows)


def _as_categorical(columns: Columns, rows: Matrix) -> Prepared:
    """Make every column categorical. Measurements are binned."""
    if columns.sparse:
        raise ValueError('distribution="categorical" is for tables. Pass a frame or a dense array.')
    table = Recoded.of(columns.features, rows).with_alleles(columns)
    if not table.features.nominal.all():
        cells = number_cells(table.features, table.rows, None)
        for column in np.flatnonzero(~are_discrete(cells)):
            bins = np.nanquantile(cells[column], _BIN_QUANTILES, method="nearest")
            bins += 1e-5 * np.ptp(bins)  # so that rounding error decides no cell's bin
            cells[column] = np.sort(np.resize(bins, cells.shape[1]))
        cells[np.isnan(cells[:, 0]), 0] = 0  # the column is missing in every sampled row
        step = NumbersAsLevels.of(table.features, cells, np.ones(len(cells), bool))
        table = table.apply(step, step.n_values > 0)
    draws = table.features.by_feature(table.ploidy)
    family = AdmixedLevels(
        Euclidean.of(table.features), zeros=0 * draws, units=1 / draws, draws=draws
    )
    return Prepared(family, table.steps, replace(table.rows, source=None))


def _numbers(columns: Columns, rows: Matrix) -> Array:
    """The cells in their original units."""
    used = columns.used
    return decode_cells(rows, columns.features) / columns.factor[used] + columns.centre[used]


def _lowest(columns: Columns) -> float:
    return 0.0 if columns.ranges is None else float(columns.ranges[0, columns.used].min(initial=0))


def _highest(columns: Columns) -> float:
    if is_from_variants(columns.codebook.file):
        return 2.0  # even if nobody has two copies
    if columns.ranges is None:
        return float((columns.features.extent / columns.factor[columns.used]).max())
    return float(columns.ranges[1, columns.used].max(initial=0))


def _are_whole(columns: Columns, rows: Matrix) -> bool:
    if all(isinstance(block, Codes) for block in rows.blocks):
        return True
    numbers = _numbers(columns, rows.take(slice(_EXAMINED_ROWS)))
    return not np.any(np.abs(numbers - np.rint(numbers)) > 1e-4)


def choose_n_sources(
    family: Admixed, rows: Matrix, plan: SearchSettings, rng: np.random.Generator
) -> Choice:
    """Add sources while the held-out log-likelihood rises by more than its error over the rows."""
    cells, weights = family.cells(rows), rows.row_weights
    n_splits = int(np.clip(_TARGET_DRAWS / (cells.n_draws().sum() + 1), 1, _MAX_SPLITS))
    splits = [cells.split(rng) for _ in range(n_splits)]
    pca = PrincipalScores.of(family, rows, _MAX_SOURCES - 1)
    quiet = replace(plan, tol=max(plan.tol, _TOL), progress=None)
    states, fits, best = {}, {}, 1
    for k in range(1, min(_MAX_SOURCES, rows.n_rows) + 1):
        plan.report("choosing the number of sources", k, _MAX_SOURCES)
        start = pca.sources(k, None)
        states[k] = [
            fit_admixture(family, OnePart(train), start, quiet).state for train, _ in splits
        ]
        fits[k] = weights * sum(
            _held_out_log_likelihood(family, held_out, state, single.sources)
            for (_, held_out), state, single in zip(splits, states[k], states[1], strict=True)
        )
        gains = fits[k] - fits[best]
        if gains.sum() > _MIN_GAIN_Z * gains.std() * np.sqrt(len(gains)):
            best = k
        elif k - best >= _PATIENCE:
            break
    n_draws = max(sum(held_out.n_draws() @ weights for _, held_out in splits), 1e-300)
    scores = {k: float((fit - fits[1]).sum() / n_draws) for k, fit in fits.items()}
    mean_top = np.average(states[best][0].proportions.max(axis=1), weights=weights)
    return Choice(
        best,
        scores,
        "none" if best == 1 else "groups" if mean_top >= _MIN_UNMIXED_PROPORTION else "continuum",
    )


def _held_out_log_likelihood(
    family: Admixed, held_out: Any, state: AdmixtureState, mean: Array
) -> Array:
    """Each row's log-likelihood on the held-out cells, at the best shrinkage towards `mean`."""
    fits = [
        held_out.by_rows(
            state.proportions, family.feasible((1 - shrinkage) * state.sources + shrinkage * mean)
        )[0]
        for shrinkage in _SHRINKAGES
    ]
    return max(fits, key=np.sum)
