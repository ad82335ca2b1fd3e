"""A bounded sample of the rows, and what the default method learns from it, step by step."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.sparse import Sparse
from sfumato.columns.description import Columns
from sfumato.default.preprocessing import Recoded, are_repeats
from sfumato.engines.data import Data, sample_of
from sfumato.optimize.request import FitRequest
from sfumato.transforms.base import Transform, Transforms, transformed
from sfumato.transforms.neighbours import (
    affordable_rows,
    averaged,
    neighbour_graph,
    neighbour_noise,
    ridge_axes,
)
from sfumato.transforms.pca import principal_axes
from sfumato.transforms.preprocessing import as_flags, as_given, conditioned
from sfumato.transforms.projection import Projection, clipping_radius, document_radius, unit_rows

SAMPLE_ROWS = 10_000
_FEW_ROWS, _FEW_ROWS_PER_CLUSTER = 3_000, 40
_PASSES = 6
_LEAST_SHARED = 0.05
_ONE_HOT_LEVELS = 50


class Centred(NamedTuple):
    """The features from which each row's mean was taken. Arrays are 0 for the others."""

    units: Array  # (features,) a 1 in the units of the answers
    steps: Array  # (features,) between neighbouring answers, if there are only a few
    level: Array  # (features,) the cells of a row that gives the same answer throughout
    has_ticks: bool


@dataclass(frozen=True)
class Sample:
    """Rows in random order, as they come out of `before`, and the space that measures them."""

    space: Euclidean
    rows: Matrix
    before: Transforms
    steps: Array  # (features,) between a discrete feature's values; 0 for a continuous one
    start: Matrix | None = None  # the user's centres, likewise
    draws: Array | None = None  # (columns,) as in `Recoded`, if the columns may be recoded
    centred: Centred | None = None
    plain: Array | None = None  # memberships of the first rows, if a first look left no doubt
    _axes: dict[int, Array] = field(default_factory=dict, init=False, repr=False)  # by rank

    @property
    def is_sparse(self) -> bool:
        """Whether the rows are like documents. A one-hot table is stored so, but is not."""
        return self.rows.holds_counts(self.space.features) and not _is_one_hot(self.rows)

    @property
    def is_measured(self) -> bool:
        """Whether most columns are numbers of many values, with no heap at a floor or a ceiling."""
        return bool(np.mean(self.space.features.by_column(self.steps) == 0) > 0.5)

    @property
    def has_centred_ratings(self) -> bool:
        return self.centred is not None and bool(self.centred.steps.any())

    @property
    def can_be_weighed(self) -> bool:
        """ReliefF does harm to documents, and has no difference for two alleles in a cell."""
        return not (self.is_sparse or (self.draws is not None and self.draws.max() > 1))

    def first_rows(self, count: int) -> Matrix:
        return self.rows if self.rows.n_rows <= count else self.rows.take(slice(count))

    def few_rows(self, n_clusters: int = 0) -> Matrix:
        """Enough rows to find the clusters, once the axes are known."""
        return self.first_rows(max(_FEW_ROWS, _FEW_ROWS_PER_CLUSTER * n_clusters))

    def weighted(self, column_weights: Array) -> "Sample":
        if np.all(column_weights == 1):  # and so its axes are kept
            return self
        weights = self.space.weights * self.space.features.by_feature(column_weights)
        return replace(self, space=replace(self.space, weights=weights))

    def without_repeats(self) -> "Sample":
        """A question that is asked twice has no weight the second time."""
        discrete = self.space.features.by_column(self.steps) > 0
        return self.weighted(~are_repeats(self.space.features, self.rows, discrete))

    @property
    def counted(self) -> Array:
        """By column: whether it has any weight."""
        return self.space.features.by_column(self.space.weights) > 0

    def recoded(self, rows: Matrix, rng: np.random.Generator) -> Recoded:
        """Some of the rows as latent classes take them."""
        draws = np.ones(self.space.features.n_columns) if self.draws is None else self.draws
        table = Recoded(self.space.features, rows, draws).with_discrete_as_levels(rng)
        return replace(table, draws=draws * self.counted)

    def principal_axes(self, rank: int) -> Array:
        """At most `rank` axes (rank, features); those along which no row varies are left out."""
        if rank not in self._axes:
            values, axes = principal_axes(self.space, self.rows, rank, _PASSES)
            self._axes[rank] = axes[: max(int((values > 1e-5 * values[0]).sum()), 1)]
        return self._axes[rank]

    def axes_between(self, membership: Array) -> Array:
        """The principal axes of the means of the first rows' clusters."""
        rows = self.first_rows(membership.shape[1])
        members = (membership * rows.row_weights).astype(rows.dtype)
        means = self.space.combine(rows, members) / (members.sum(axis=1, keepdims=True) + 1e-30)
        roots = np.sqrt(self.space.weights)
        _, sizes, axes = np.linalg.svd((means - means.mean(axis=0)) * roots, full_matrices=False)
        return (axes[sizes > 1e-3 * sizes[0]] * roots).astype(rows.dtype)

    def smoothed_axes(self, axes: Array, n_steps: int, rank: int, n_clusters: int) -> Array:
        """At most `rank` axes that place a row where `axes` place its neighbours."""
        rows = self.first_rows(affordable_rows(self.space, self.rows))
        graph = neighbour_graph(self.space, rows, max(rows.n_rows // max(n_clusters, 2), 2))
        own = self.space.project(rows, axes).T
        if self.is_sparse:  # few words give short coordinates, but of the same direction
            own = unit_rows(own)
        points = averaged(graph, own, n_steps)
        points -= points.mean(axis=0)
        directions = np.linalg.eigh(points.T @ points)[1][:, ::-1][:, :rank]
        noise = neighbour_noise(graph, own @ directions)
        return ridge_axes(self.space, rows, points @ directions, noise)

    def shared_axes(self, axes: Array, rows: Matrix) -> Array:
        """The axes, each shrunk to the share of its variance that comes from columns agreeing.

        A lone yes/no column splits the rows perfectly, but it is no cluster.
        """
        points = self.space.project(rows, axes)
        total = np.average(np.square(points), axis=1, weights=rows.weights)
        lone = self.lone_variance(axes) / np.maximum(total, 1e-30)
        shared = np.maximum(1 - lone, 0) + _LEAST_SHARED
        return axes * shared[:, None].astype(axes.dtype)

    def lone_variance(self, axes: Array) -> Array:
        """What the discrete columns would give along each axis, were they independent."""
        features = self.space.features
        own = np.square(axes) @ (features.variance * (self.steps > 0))
        if features.nominal.any():  # the levels of a column exclude each other
            at_mean = axes * (features.mean * features.by_feature(features.nominal))
            own += np.square(at_mean).sum(axis=1) - np.square(features.by_column(at_mean)).sum(1)
        return own

    def rounding_spread(self, axes: Array) -> Array:
        """The covariance (rank, rank) along `axes` of rounding each discrete cell to its step."""
        levels = self.space.features.by_feature(self.space.features.nominal)
        # A change of level moves two features.
        return (axes * (self.steps**2 / np.where(levels, 6, 12))) @ axes.T

    def placed(self, axes: Array, rows: Matrix) -> "Placed":
        plain = Projection(self.space, axes)
        points = plain(rows)
        radius = document_radius if self.is_sparse else clipping_radius
        drawn_in = replace(plain, radius=radius(points.values))
        return Placed(drawn_in, points.with_values(drawn_in.drawn_in(points.values.T).T))


class Placed(NamedTuple):
    projection: Projection  # for rows of the sample, which have been through `before`
    rows: Matrix


def _is_one_hot(rows: Matrix) -> bool:
    """Every row has the same number of entries, and that is no small share of the columns."""
    (block,) = rows.blocks
    assert isinstance(block, Sparse)
    sizes = np.diff(block.row_starts)
    return bool(np.all(sizes == sizes[0]) and sizes[0] * _ONE_HOT_LEVELS >= rows.width)


def sample_table(request: FitRequest, space: Euclidean) -> Sample:
    """The table's own features, at the scale that they have."""
    rows = _sample(request.data, request.rng)
    cells = None if rows.holds_counts(space.features) else rows
    steps = as_given(space.features, cells, request.rng).steps
    return Sample(space.centred_on(rows), rows, (), steps, request.start)


def sample_conditioned(request: FitRequest, columns: Columns) -> Sample:
    """The table with its columns recoded where that suits them, and put on a par."""
    features, rng = columns.features, request.rng
    rows = _sample(request.data, rng)
    if rows.holds_counts(features):
        scaled = as_flags(features) if _is_one_hot(rows) else as_given(features, None, rng)
        space = Euclidean(features, scaled.weights).centred_on(rows)
        return Sample(space, rows, (), scaled.steps, request.start)
    recoded = Recoded.of(features, rows).with_alleles(columns).with_names_as_levels(columns, rng)
    scaled = conditioned(recoded.features, recoded.rows, rng)
    before, rows = recoded.steps, recoded.rows
    if scaled.logarithm is not None:
        before, rows = (*before, scaled.logarithm), scaled.logarithm(rows)
    space = Euclidean(scaled.features, scaled.weights).centred_on(rows)
    start = request.start and transformed(before, request.start)
    steps = scaled.steps / space.features.by_feature(recoded.draws)
    return Sample(space, rows, before, steps, start, recoded.draws)


def sample_through(request: FitRequest, kernel_map: Transform) -> Sample:
    """A kernel's feature space."""
    mapped = kernel_map(_sample(request.data, request.rng))
    rows = Matrix.of(mapped.values, weights=mapped.weights)
    space = Euclidean.plain(rows.width).centred_on(rows)
    start = request.start and kernel_map(request.start)
    return Sample(space, rows, (kernel_map,), np.zeros(rows.width), start)


def _sample(data: Data, rng: np.random.Generator) -> Matrix:
    """Rows that are not blank, shuffled. Small whole weights become repeats, as they stand for."""
    rows = sample_of(data.sample(SAMPLE_ROWS, rng), SAMPLE_ROWS, rng)
    weights, positions = rows.weights, np.arange(rows.n_rows)
    if rows.blank is not None and not rows.blank.all():
        positions = positions[~rows.blank[positions]]
    weights = None if weights is None else weights / weights.mean()
    # The order only spreads the first rows over the table, so no seed need change it.
    order = np.random.default_rng(0).permutation(positions)
    return replace(rows, weights=weights, blank=None).take(order)
