"""What a table's cells are draws of, and so which family of admixtures suits it.

The number of sources, by how well a fit to most of the cells predicts the others.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.blocks.codes import Codes
from sfumato.blocks.decoding import cells_of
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
from sfumato.optimize.admixture import AdmixtureState, PrincipalScores, fit_from
from sfumato.optimize.restarts import SearchSettings
from sfumato.selection.choice import Choice
from sfumato.transforms.base import Transforms
from sfumato.transforms.preprocessing import are_discrete, number_cells
from sfumato.transforms.recoding import NumbersAsLevels
from sfumato.wording import listed, spelled

_ROWS_JUDGED = 256
_LEAST_MARKERS, _MOST_ODD = 50, 0.1
_BANDS = 0.1, 0.3, 0.5, 0.7, 0.9  # a measurement is the nearest of these quantiles

MOST_SOURCES = 20
_PATIENCE = 2
_DRAWS_WANTED, _MOST_SPLITS = 2**17, 6  # a small table is split several times
_TOL = 3e-4  # predictions settle long before the likelihood does
_STANDARD_ERRORS = 2.0
# A few cells overstate their row's proportions, and a few rows their source. So each fit is drawn
# towards the table's mean by whichever of these suits it best.
_SHRINKAGES = 0.003, 0.03, 0.1, 0.25, 0.5
_UNMIXED = 0.8


class Prepared(NamedTuple):
    family: Admixed
    transforms: Transforms
    rows: Matrix  # after the transforms


def distribution_of(columns: Columns, rows: Matrix) -> str:
    """Judged by the cells, not by how they are stored."""
    if (found := _fitting_distribution(columns, rows)) == "categorical":
        _refuse_near_genotypes(columns, rows)
    return found


def _refuse_near_genotypes(columns: Columns, rows: Matrix) -> None:
    """As levels, a missing call or a column of populations would shape the sources unseen."""
    used = columns.used
    if len(used) < _LEAST_MARKERS or columns.ranges is None:
        return
    low, high = columns.ranges[:, used]
    is_marker = (columns.kinds[used] == Kind.NUMBER) & np.isin(low, (-1, 0, 1)) & (high <= 2)
    if np.mean(~is_marker) > _MOST_ODD or np.mean(is_marker & (high == 2)) < 0.5:
        return
    if len(odd := used[~is_marker].tolist()):
        cause = f"not {listed(list(map(columns.name, odd)))}. Leave such columns out with "
        cause += spelled("ignore")
    elif low.min() < 0 and _are_whole(columns, rows):
        cause = "there is also -1. If that is a missing call, make it NaN or give --missing -1"
    else:
        return
    raise ValueError(
        f"Most columns hold 0, 1 or 2, as genotypes do, but {cause}. To take all cells as levels, "
        "give --set distribution=categorical (distribution= in Python)."
    )


def _fitting_distribution(columns: Columns, rows: Matrix) -> str:
    if np.any(columns.kinds[columns.used] != Kind.NUMBER):
        return "categorical"
    if columns.sparse:
        some = rows.take(np.arange(0, rows.n_rows, rows.n_rows // _ROWS_JUDGED + 1))
        entries = some.blocks[0].to_csr(rows.width)  # type: ignore[union-attr]
        are_alleles = _highest(columns) == 2 and CountProfile.of(abs(entries)).are_graded()
        return "binomial" if are_alleles else "multinomial"
    if _lowest(columns) < 0:
        return "categorical"
    if _highest(columns) == 2 and _are_whole(columns, rows):
        return "binomial"
    if len(columns.used) >= LEAST_TERMS and not columns.has_gaps:
        some = rows.take(np.arange(0, rows.n_rows, rows.n_rows // _ROWS_JUDGED + 1))
        counts = _numbers(columns, some).round(3)
        if CountProfile.of(csr_array(counts)).are_counts(len(columns.used)):
            return "multinomial"
    return "binomial" if _highest(columns) == 1 and _are_whole(columns, rows) else "categorical"


def read_as(distribution: str, columns: Columns, rows: Matrix) -> Prepared:
    if distribution == "categorical":
        return _as_levels(columns, rows)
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


def _as_levels(columns: Columns, rows: Matrix) -> Prepared:
    if columns.sparse:
        raise ValueError('distribution="categorical" is for tables. Pass a frame or a dense array.')
    table = Recoded.of(columns.features, rows).with_alleles(columns)
    if not table.features.nominal.all():
        cells = number_cells(table.features, table.rows, None)
        for column in np.flatnonzero(~are_discrete(cells)):
            bands = np.nanquantile(cells[column], _BANDS, method="nearest")
            bands += 1e-5 * np.ptp(bands)  # so that no cell lies half way, for rounding to decide
            cells[column] = np.sort(np.resize(bands, cells.shape[1]))
        cells[np.isnan(cells[:, 0]), 0] = 0  # no sampled row has answered
        step = NumbersAsLevels.of(table.features, cells, np.ones(len(cells), bool))
        table = table.after(step, step.n_values > 0)
    draws = table.features.by_feature(table.draws)
    family = AdmixedLevels(
        Euclidean.of(table.features), zeros=0 * draws, units=1 / draws, draws=draws
    )
    return Prepared(family, table.steps, replace(table.rows, source=None))


def _numbers(columns: Columns, rows: Matrix) -> np.ndarray:
    used = columns.used
    return cells_of(rows, columns.features) / columns.factor[used] + columns.centre[used]


def _lowest(columns: Columns) -> float:
    return 0.0 if columns.ranges is None else float(columns.ranges[0, columns.used].min(initial=0))


def _highest(columns: Columns) -> float:
    if is_from_variants(columns.file):
        return 2.0  # though nobody may have two copies
    if columns.ranges is None:
        return float((columns.features.extent / columns.factor[columns.used]).max())
    return float(columns.ranges[1, columns.used].max(initial=0))


def _are_whole(columns: Columns, rows: Matrix) -> bool:
    if all(isinstance(block, Codes) for block in rows.blocks):
        return True
    numbers = _numbers(columns, rows.take(slice(_ROWS_JUDGED)))
    return not np.any(np.abs(numbers - np.rint(numbers)) > 1e-4)


def choose_n_sources(
    family: Admixed, rows: Matrix, plan: SearchSettings, rng: np.random.Generator
) -> Choice:
    """A further source must gain more than chance would, judged over the rows."""
    cells, weights = family.cells(rows), rows.row_weights
    n_splits = int(np.clip(_DRAWS_WANTED / (cells.n_draws().sum() + 1), 1, _MOST_SPLITS))
    splits = [cells.split(rng) for _ in range(n_splits)]
    cloud = PrincipalScores.of(family, rows, MOST_SOURCES - 1)
    quiet = replace(plan, tol=max(plan.tol, _TOL), progress=None)
    states, fits, best = {}, {}, 1
    for k in range(1, min(MOST_SOURCES, rows.n_rows) + 1):
        plan.report("choosing the number of sources", k, MOST_SOURCES)
        start = cloud.sources(k, None)
        states[k] = [fit_from(family, OnePart(seen), start, quiet).state for seen, _ in splits]
        fits[k] = weights * sum(
            _predicted(family, held, state, alone.sources)
            for (_, held), state, alone in zip(splits, states[k], states[1], strict=True)
        )
        gains = fits[k] - fits[best]
        if gains.sum() > _STANDARD_ERRORS * gains.std() * np.sqrt(len(gains)):
            best = k
        elif k - best >= _PATIENCE:
            break
    n_draws = max(sum(held.n_draws() @ weights for _, held in splits), 1e-300)
    scores = {k: float((own - fits[1]).sum() / n_draws) for k, own in fits.items()}
    highest = np.average(states[best][0].proportions.max(axis=1), weights=weights)
    return Choice(
        best, scores, "none" if best == 1 else "groups" if highest >= _UNMIXED else "continuum"
    )


def _predicted(family: Admixed, held: Any, state: AdmixtureState, mean: Array) -> Array:
    """Each row's log-likelihood."""
    fits = [
        held.by_rows(
            state.proportions, family.feasible((1 - share) * state.sources + share * mean)
        )[0]
        for share in _SHRINKAGES
    ]
    return max(fits, key=np.sum)
