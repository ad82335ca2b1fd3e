"""The random sample of rows that the default method learns from, and its principal axes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.default.preprocessing import Recoded
from sfumato.default.profiles import Profile, is_one_hot, profile_of
from sfumato.default.row_centring import NO_CENTRING, RowCentring
from sfumato.engines.data import Data, sample_of
from sfumato.optimize.request import FitRequest
from sfumato.transforms.base import Transform, Transforms, transformed
from sfumato.transforms.neighbours import (
    max_graph_rows,
    neighbour_graph,
    ridge_axes,
    ridge_penalty,
    smooth_over_graph,
)
from sfumato.transforms.pca import principal_axes
from sfumato.transforms.preprocessing import binary_scaling, fit_scaling, identity_scaling
from sfumato.transforms.projection import Projection, unit_rows

SAMPLE_ROWS = 10_000  # enough for the axes, and to hold a few rows of a group of 0.1%
SEARCH_ROWS = 3_000  # enough to find clusters in a few coordinates
ROWS_PER_CLUSTER = 40  # with fewer, chance can separate clusters
ROUNDING = 1e-5  # a smaller share of a variance is lost in float32
_MIN_AXIS_SCALE = 0.05  # left of an axis whose variance is all unique, in case all are such


class Projected(NamedTuple):
    projection: Projection  # applies to rows that have been through the sample's transforms
    rows: Matrix  # after the projection


@dataclass(frozen=True)
class Sample:
    """Preprocessed rows in random order, with the metric in which they are compared."""

    space: Euclidean  # the features, and their weights in the distance
    rows: Matrix
    transforms: Transforms  # those that the rows have been through
    spacing: Array  # (features,) between a discrete feature's values; 0 for a continuous one
    ploidy: Array  # (columns,) 2 for a genotype that is coded by allele, otherwise 1
    init_centres: Matrix | None = None  # the user's, after `transforms`
    # The final mixture must be fitted to the projected rows. If False, latent classes and
    # discriminant axes, which are fitted to the columns themselves, are tried as well.
    projection_only: bool = True
    centring: RowCentring = NO_CENTRING
    # The count that a weight of 1 stands for, if the weights were whole numbers. Otherwise 0.
    unit_count: float = 0.0
    # Of `rows.covariates`, whose effects are to be taken out: each one's levels, or 0 for a number.
    n_levels: Array | None = None
    _axes: dict[int, Array] = field(default_factory=dict, init=False, repr=False)  # by rank

    @cached_property
    def profile(self) -> Profile:
        return profile_of(self.space.features, self.rows)

    @property
    def is_mostly_continuous(self) -> bool:
        """Whether most columns are numbers of many values, with no floor or ceiling effect."""
        is_continuous = self.space.features.by_column(self.spacing) == 0
        return bool(is_continuous.sum() > (~is_continuous).sum())

    @property
    def suits_relieff(self) -> bool:
        """False for documents, and for genotypes: ReliefF cannot compare two alleles in a cell."""
        return self.profile.weigh_columns and not self.ploidy.max() > 1

    @property
    def has_raw_columns(self) -> bool:
        """Whether an exact relation among the columns, if any, comes from the table itself."""
        return self.profile.examine_columns and not self.centring.couples_columns

    @property
    def has_weight(self) -> Array:
        """By column: whether its weight is above 0."""
        return self.space.features.by_column(self.space.weights) > 0

    def first_rows(self, count: int) -> Matrix:
        return self.rows if self.rows.n_rows <= count else self.rows.take(slice(count))

    def search_rows(self, n_clusters: int = 0) -> Matrix:
        """The first rows: enough to find the clusters, once the axes are known."""
        return self.first_rows(max(SEARCH_ROWS, ROWS_PER_CLUSTER * n_clusters))

    def with_rows(self, rows: Matrix) -> "Sample":
        """The sample with other rows, and its space centred on them."""
        return replace(self, space=self.space.centred_on(rows), rows=rows)

    def with_mean_weight_of_1(self) -> "Sample":
        """The sample with its row weights rescaled, so that they add up to the number of rows."""
        if (weights := self.rows.weights) is None:
            return self
        rows, is_whole = replace(self.rows, weights=weights / weights.mean()), not any(weights % 1)
        return replace(self, rows=rows, unit_count=is_whole * float(weights.mean()))

    def with_weights(self, column_weights: Array) -> "Sample":
        """The sample with the weight of each column multiplied by `column_weights`."""
        if np.all(column_weights == 1):  # this keeps the cached axes
            return self
        weights = self.space.weights * self.space.features.by_feature(column_weights)
        return replace(self, space=replace(self.space, weights=weights))

    def with_covariates(self, columns: Columns) -> "Sample":
        """The sample with a record of what `adjust_for` names."""
        return replace(self, n_levels=columns.covariates.n_levels) if columns.covariates else self

    def with_row_centring(self, columns: Columns) -> "Sample":
        """The sample with a record of the columns that `center_rows` changed."""
        centring = RowCentring.of(columns, self.space.features, self.transforms)
        return replace(self, spacing=centring.mark_ticks_discrete(self.spacing), centring=centring)

    def as_categorical(self, rows: Matrix, rng: np.random.Generator) -> Recoded:
        """`rows` with their discrete numbers as levels, for a latent class model.

        A column of weight 0 gets a ploidy of 0, which leaves it out of the likelihood.
        """
        table = Recoded(self.space.features, rows, self.ploidy).with_discrete_as_levels(rng)
        return replace(table, ploidy=self.ploidy * self.has_weight)

    def principal_axes(self, rank: int) -> Array:
        """PCA: at most `rank` axes (rank, features), without those of no variance."""
        if rank not in self._axes:
            values, axes = principal_axes(self.space, self.rows, rank)
            self._axes[rank] = axes[: max(int((values > ROUNDING * values[0]).sum()), 1)]
        return self._axes[rank]

    def smooth_axes(self, axes: Array, n_steps: int, rank: int, n_clusters: int) -> Array:
        """At most `rank` axes that project a row to where `axes` project its neighbours.

        The coordinates are averaged over the nearest-neighbour graph. A ridge regression then
        predicts the averages from the features, so that a new row needs no graph.
        """
        rows = self.first_rows(max_graph_rows(self.space, self.rows))
        graph = neighbour_graph(self.space, rows, max(rows.n_rows // max(n_clusters, 2), 2))
        points = self.space.project(rows, axes).T
        if self.profile.smooth_directions:
            points = unit_rows(points)
        smoothed = smooth_over_graph(graph, points, n_steps)
        smoothed -= smoothed.mean(axis=0)
        directions = np.linalg.eigh(smoothed.T @ smoothed)[1][:, ::-1][:, :rank]
        noise = ridge_penalty(graph, points @ directions)
        return ridge_axes(self.space, rows, smoothed @ directions, noise)

    def shrink_unique_variance(self, axes: Array, rows: Matrix) -> Array:
        """Scale each axis by the fraction of its variance that is common to several columns.

        A yes/no column that is independent of the others splits the rows perfectly, but its two
        sides are not clusters.
        """
        if not self.profile.shrink_unique_variance:
            return axes
        points = self.space.project(rows, axes)
        total = np.average(np.square(points), axis=1, weights=rows.weights)
        unique = self.unique_variance(axes) / np.maximum(total, 1e-30)
        scale = np.maximum(1 - unique, 0) + _MIN_AXIS_SCALE
        return axes * scale[:, None].astype(axes.dtype)

    def unique_variance(self, axes: Array) -> Array:
        """The variance along each axis that the discrete columns would give if independent."""
        features = self.space.features
        variance = np.square(axes) @ (features.variance * (self.spacing > 0))
        if features.nominal.any():  # the levels of one column have negative covariances
            at_mean = axes * (features.mean * features.by_feature(features.nominal))
            by_column = features.by_column(at_mean)
            variance += np.square(at_mean).sum(axis=1) - np.square(by_column).sum(axis=1)
        return variance

    @property
    def rounding(self) -> Array:
        """By feature: the variance of the rounding error in discrete cells."""
        is_level = self.space.features.by_feature(self.space.features.nominal)
        # A uniform error has a variance of spacing² / 12. A change of level moves two features.
        return self.spacing**2 / 12 * (1 + is_level)

    def rounding_covariance(self, axes: Array) -> Array:
        """The covariance (rank, rank) of that error along `axes`."""
        return (axes * self.rounding) @ axes.T

    def project_clipped(self, axes: Array, rows: Matrix) -> Projected:
        """Project `rows` on `axes`, and clip their norms at a radius estimated from them."""
        unclipped = Projection(self.space, axes)
        points = unclipped(rows)
        projection = replace(unclipped, radius=self.profile.radius(points.values))
        return Projected(projection, points.with_values(projection.clip_norms(points.values.T).T))


def sample_preprocessed(request: FitRequest, columns: Columns) -> Sample:
    """A sample with its columns recoded, log-transformed where skewed, and scaled."""
    features, rng = columns.features, request.rng
    rows = _sample_rows(request.data, rng)
    if rows.holds_counts(features):
        scaled = (
            binary_scaling(features) if is_one_hot(rows) else identity_scaling(features, None, rng)
        )
        space = Euclidean(features, scaled.weights).centred_on(rows)
        sample = Sample(space, rows, (), scaled.steps, np.ones(features.n_columns), request.start)
        return sample.with_mean_weight_of_1()
    table = Recoded.of(features, rows).with_alleles(columns).with_codes_as_levels(columns, rng)
    scaled = fit_scaling(table.features, table.rows, rng)
    transforms, rows = table.steps, table.rows
    if scaled.logarithm is not None:
        transforms, rows = (*transforms, scaled.logarithm), scaled.logarithm(rows)
    space = Euclidean(scaled.features, scaled.weights).centred_on(rows)
    centres = request.start and transformed(transforms, request.start)
    spacing = scaled.steps / space.features.by_feature(table.ploidy)
    sample = Sample(space, rows, transforms, spacing, table.ploidy, centres, projection_only=False)
    return sample.with_mean_weight_of_1()


def sample_table(request: FitRequest, space: Euclidean) -> Sample:
    """A sample of the table's features as they are, in the metric of `space`."""
    features, rows = space.features, _sample_rows(request.data, request.rng)
    spacing = identity_scaling(
        features, None if rows.holds_counts(features) else rows, request.rng
    ).steps
    ploidy = np.ones(features.n_columns)
    sample = Sample(space.centred_on(rows), rows, (), spacing, ploidy, request.start)
    return sample.with_mean_weight_of_1()


def sample_kernel_space(request: FitRequest, kernel_map: Transform) -> Sample:
    """A sample in the feature space of a kernel."""
    mapped = kernel_map(_sample_rows(request.data, request.rng))
    rows = Matrix.of(mapped.values, weights=mapped.weights)
    space = Euclidean.plain(rows.width).centred_on(rows)
    centres = request.start and kernel_map(request.start)
    sample = Sample(space, rows, (kernel_map,), np.zeros(rows.width), np.ones(rows.width), centres)
    return sample.with_mean_weight_of_1()


def _sample_rows(data: Data, rng: np.random.Generator) -> Matrix:
    """Shuffled rows that are not blank. Small whole-number weights become repeated rows."""
    rows = sample_of(data.sample(SAMPLE_ROWS, rng), SAMPLE_ROWS, rng)
    positions = np.arange(rows.n_rows)
    if rows.blank is not None and not rows.blank.all():
        positions = positions[~rows.blank[positions]]
    # The shuffle only spreads the first rows over the table, so it need not depend on the seed.
    order = np.random.default_rng(0).permutation(positions)
    return replace(rows, blank=None).take(order)
