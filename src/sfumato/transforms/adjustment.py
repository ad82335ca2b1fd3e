"""The transform that takes the effects of covariates, such as a batch, out of the rows."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, all_positive, namespace, owners_of, require, starts_of
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.transforms.base import Transform

_LEAST_DISTANCE = 0.01  # times the mean, since a row on its centre has no log distance
_NEARLY_ZERO = 1e-18  # a stored 0 would mean a missing cell


@dataclass(frozen=True)
class Design:
    """The terms of a regression on covariates: one for each number, and one for each level.

    Terms are centred, so a blank cell or an unknown level stands for the average row.
    """

    n_levels: Array  # (covariates,) 0 for a number
    mean: Array  # (terms,)

    @classmethod
    def of(cls, n_levels: Array, rows: Matrix) -> "Design":
        """The design that is centred on these rows."""
        uncentred = cls(n_levels, np.zeros(np.maximum(n_levels, 1).sum()))
        assert rows.covariates is not None
        known = rows.row_weights @ ~np.isnan(rows.covariates)
        sums = rows.row_weights @ uncentred.terms(rows)
        return cls(n_levels, sums / np.maximum(known, 1e-30)[uncentred.covariate])

    @property
    def covariate(self) -> Array:
        """The covariate of each term."""
        return owners_of(starts_of(np.maximum(self.n_levels, 1)))

    @property
    def is_level(self) -> Array:
        return self.n_levels[self.covariate] > 0

    def terms(self, rows: Matrix) -> Any:
        """The design matrix (rows, terms). Rows that carry no covariates are all average."""
        if rows.covariates is None:
            return rows.asarray(np.zeros((rows.n_rows, len(self.mean))))
        covariate, xp = self.covariate, namespace(rows.covariates)
        levels = np.arange(len(covariate)) - np.searchsorted(covariate, covariate)
        cells = rows.covariates[:, rows.asindices(covariate)]
        one_hot = rows.asarray(cells == rows.asarray(levels))
        terms = xp.where(rows.asindices(self.is_level), one_hot, cells) - rows.asarray(self.mean)
        return rows.asarray(xp.where(xp.isnan(cells), 0, terms))

    def record(self) -> Record:
        return {"n_levels": self.n_levels, "term_means": self.mean}

    @classmethod
    def restore(cls, record: Record) -> "Design":
        n_levels, mean = record["n_levels"], record["term_means"]
        require(n_levels.ndim == 1 and n_levels.dtype.kind == "i", "covariates")
        require(n_levels.min() >= 0 and np.isfinite(mean).all(), "covariates")
        require(mean.shape == (np.maximum(n_levels, 1).sum(),), "covariates")
        return cls(n_levels, mean)


@dataclass(frozen=True)
class Adjustment(Transform):
    """Subtracts the fitted values of a mixture of regressions, less the components' centres.

    With one component, every row of a batch is moved by the same vector. With more, each has
    effects of its own, and a row is moved by their mean under its posterior probabilities.
    The result is dense, with the same features and missing cells.
    """

    features: Features
    design: Design
    effects: Array  # (components, terms, features)
    offsets: Array  # (components, features) subtracted whatever the covariates are
    centres: Array  # (components, features) of the adjusted rows
    precisions: Array  # (features,) of a row about its centre

    kind: ClassVar[str] = "adjustment"

    def __call__(self, rows: Matrix) -> Matrix:
        cells, observed, missing = dense_cells(self.features, rows)
        xp, terms = namespace(cells), self.design.terms(rows)

        def adjusted_by(component: int) -> Any:
            shift = terms @ rows.asarray(self.effects[component])
            return cells - shift - rows.asarray(self.offsets[component])

        def deviance(component: int) -> Any:
            residuals = (adjusted_by(component) - rows.asarray(self.centres[component])) * observed
            return (residuals * residuals) @ rows.asarray(self.precisions)

        if len(components := range(len(self.centres))) == 1:
            adjusted = adjusted_by(0)
        else:
            deviances = xp.stack(list(map(deviance, components)))
            resp = xp.exp((xp.amin(deviances, axis=0) - deviances) / 2)
            resp /= resp.sum(axis=0)
            adjusted = sum(resp[each][:, None] * adjusted_by(each) for each in components)
        if missing is not None:
            adjusted = xp.where(adjusted == 0, _NEARLY_ZERO, adjusted) * observed
            adjusted = xp.hstack([adjusted, missing])
        return replace(rows.with_values(adjusted), has_missing=rows.has_missing)

    def record(self) -> Record:
        names = "effects", "offsets", "centres", "precisions"
        return self.design.record() | {name: getattr(self, name) for name in names}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        design = Design.restore(record)
        effects, offsets, centres = arrays = [record[x] for x in ("effects", "offsets", "centres")]
        require(len(effects) and effects.shape[1:] == (len(design.mean), features.width), "effects")
        require(offsets.shape == centres.shape == (len(effects), features.width), "effects")
        require(all(np.isfinite(array).all() for array in arrays), "effects")
        precisions = record["precisions"]
        require(precisions.shape == (features.width,) and all_positive(precisions + 1), "effects")
        return cls(features, design, effects, offsets, centres, precisions)


@dataclass(frozen=True)
class DistanceScale:
    """How much farther than usual rows lie from their cluster, given their covariates.

    Typicality is measured before the adjustment, where a small batch would be all outliers.
    """

    design: Design
    slopes: Array  # (terms,) of the log distance

    @classmethod
    def of(cls, n_levels: Array, rows: Matrix, distances: Array) -> "DistanceScale":
        design, weights = Design.of(n_levels, rows), rows.row_weights / rows.row_weights.mean()
        logs = np.log(distances + _LEAST_DISTANCE * distances.mean() + 1e-30)
        terms, logs = design.terms(rows).astype(float), logs - np.average(logs, weights=weights)
        gram = (terms.T * weights) @ terms + np.eye(len(design.mean))  # with a prior of one row
        return cls(design, np.linalg.solve(gram, (weights * logs) @ terms))

    def __call__(self, rows: Matrix) -> Any:
        logs = self.design.terms(rows) @ rows.asarray(self.slopes)
        return namespace(logs).exp(logs)

    def record(self) -> Record:
        return self.design.record() | {"slopes": self.slopes}

    @classmethod
    def restore(cls, record: Record) -> "DistanceScale":
        design, slopes = Design.restore(record), record["slopes"]
        require(slopes.shape == design.mean.shape and np.isfinite(slopes).all(), "effects")
        return cls(design, slopes)


def dense_cells(features: Features, rows: Matrix) -> tuple[Any, Any, Any]:
    """The features (rows, features), 1 where they are observed, and the missing-value indicators.

    If no cell is missing, the last two are a plain 1 and None.
    """
    if type(rows) is Matrix:
        cells = rows.toarray()
    else:  # on a GPU there are only products
        cells = rows.dot(Operand(np.eye(rows.width, dtype=rows.dtype))).T
    if not rows.has_missing:
        return cells, 1, None
    missing = cells[:, features.width :]
    return cells[:, : features.width], 1 - missing[:, rows.asindices(features.column)], missing
