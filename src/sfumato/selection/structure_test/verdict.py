"""Whether the rows form distinct groups, a continuum, or neither."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.decoding import cells_of
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.gaussian import pilot_clustering
from sfumato.default.sample import Sample
from sfumato.selection.row_centring import unrounded
from sfumato.selection.structure_test.constant_sum import Total, totals_in
from sfumato.selection.structure_test.copula_null import narrowed, one_cloud
from sfumato.selection.structure_test.deduplication import relatives, strays, without_copies
from sfumato.selection.structure_test.permutation import beats_shuffled, leading_axes
from sfumato.selection.structure_test.valleys import Valley, has_valley, valleys
from sfumato.transforms.nystrom import PrecomputedMap
from sfumato.transforms.projection import Projection, clipping_radius, document_radius

Structure = Literal["groups", "continuum", "none"]

_ROWS, _WIDE = 3000, 500  # a table of more features than that needs all of the sample's rows
_VALLEY_ROWS, _VALLEY_COLUMNS = 2000, 12
_LEAST_ROWS = 4
_TELLING_SHARE = 0.04  # so that one odd column among very many does not speak for the table
_ANSWERED = 0.7  # of what the median row answered
_COUNTS, _SPHERED_COUNT, _START_ROWS = (2, 3, 5, 8), 4, 1000
_ROWS_PER_AXIS, _ROWS_PER_CLUSTER = 10, 5
_ROUNDING = 0.25  # more would merge classes, and none would let a cluster be one answer
_DEPTH, _RISE = 0.9, 2.0


def has_structure(structure: Structure | None) -> bool | None:
    return None if structure is None else structure != "none"


def structure_of(sample: Sample, labels: Array, rng: np.random.Generator) -> Structure | None:
    """None where there are no two columns to shuffle. `labels` are those of the first rows."""
    features = sample.space.features
    if features.n_columns < 2 or PrecomputedMap in map(type, sample.before):
        return None
    rows = sample.rows if features.width > _WIDE else sample.rows.take(slice(_ROWS))
    evidence = without_copies(sample.space, rows, labels, rng)
    if evidence.rows.n_rows < _LEAST_ROWS:
        return "none"
    sample, values, axes = _on(sample, evidence.rows)
    odd = [find(sample.space, sample.rows, axes) for find in (relatives, strays)]
    if any(map(len, odd)):
        evidence = evidence.without(np.hstack(odd))
        sample, values, axes = _on(sample, evidence.rows)
    totals = totals_in(sample)
    if not beats_shuffled(sample, (values, axes), evidence.inflation, totals, rng):
        return "groups" if _a_column_has_a_valley(sample, axes, 0) else "none"
    if _a_column_has_a_valley(sample, axes, _TELLING_SHARE):
        return "groups"
    if narrow := narrowed(sample, values[0], rng):
        (sample, values, axes), totals = _on(narrow, narrow.rows), []
    labels = np.append(labels, -1)[np.minimum(evidence.positions, len(labels))]
    axes = axes[values > 1e-5 * values[0]]
    return "groups" if _clusters_have_a_valley(sample, axes, labels, totals, rng) else "continuum"


def _on(sample: Sample, rows: Matrix) -> tuple[Sample, Array, Array]:
    """The sample with only these rows, and their leading eigenvalues and axes."""
    space = sample.space.centred_on(rows)
    return replace(sample, space=space, rows=rows), *leading_axes(space, rows)


def _a_column_has_a_valley(sample: Sample, axes: Array, least_share: float) -> bool:
    """Among the continuous columns with more than this share of the variance along `axes`.

    Blobs in a row or on a grid survive the shuffling of their columns, and only this finds them.
    """
    features = sample.space.features
    if sample.is_sparse:
        return False
    shares = features.by_column(np.square(axes).sum(axis=0) * features.variance)
    is_continuous = ~features.nominal & (sample.steps[features.starts[:-1]] == 0)
    wanted = is_continuous & (shares > least_share * shares.sum())
    wanted[np.argsort(-shares * wanted)[_VALLEY_COLUMNS:]] = False
    if not wanted.any():
        return False
    columns = cells_of(sample.rows, features, wanted=wanted).T
    return any(has_valley(column, len(columns)) for column in columns)


def _clusters_have_a_valley(
    sample: Sample, axes: Array, labels: Array, totals: list[Total], rng: np.random.Generator
) -> bool:
    """Whether any of several ways to cluster the rows leaves a valley that one cloud lacks."""
    axes = axes[: max(sample.rows.n_rows // _ROWS_PER_AXIS, 2)]
    rows = sample.rows.take(slice(_VALLEY_ROWS))
    if not sample.is_sparse:
        axes = sample.shared_axes(axes, rows)
    rows = unrounded(rows, sample, rng)
    projection = Projection(sample.space, axes)
    labels = labels[: rows.n_rows]
    if (answered := projection(rows).answered) is not None:  # emptier rows would fill any valley
        full = np.flatnonzero(answered >= _ANSWERED * np.median(answered))
        rows, labels = rows.take(full), labels[full]
        totals = [total.take(full) for total in totals]
    points = projection(rows).values
    radius = document_radius if sample.is_sparse else clipping_radius
    near = replace(projection, radius=radius(points))
    points, cloud = (
        near.drawn_in(points.T),
        near.drawn_in(one_cloud(projection, rows, totals, rng).T),
    )
    floor = _ROUNDING * sample.rounding_spread(axes) + np.diag(1e-3 * points.var(axis=1) + 1e-30)
    # People near an end of the scale differ less, and so crowd the middle of the centred cloud.
    # The slope down from there is no valley, though the drawn cloud lacks it.
    most_rise = _DEPTH if sample.has_centred_ratings else _RISE
    for start, rank in _starts(points, labels[labels >= 0]):
        found = valleys(points[:rank], cloud[:rank], start, floor[:rank, :rank])
        needed = _by_luck(rank, len(np.unique(start)), rows.n_rows)
        if any(_is_clear(valley, needed, most_rise) for valley in found):
            return True
    return False


def _starts(points: Array, labels: Array) -> Iterator[tuple[Array, int]]:
    """Labels of the first rows, and how many axes to use. Few axes leave less room for luck."""
    rank, n_rows = points.shape
    if len(labels):
        yield labels, rank
    for count in (count for count in _COUNTS if _ROWS_PER_CLUSTER * count <= n_rows):
        start, few = _quick_labels(points[:count], count), min(count - 1, rank)
        yield start, few
        if few < rank:
            yield start, rank
    if n_rows >= _ROWS_PER_CLUSTER * _SPHERED_COUNT:  # groups may lie across a longer trend
        sphered = points / (points.std(axis=1, keepdims=True) + 1e-30)
        yield _quick_labels(sphered, _SPHERED_COUNT), rank


def _quick_labels(points: Array, n_clusters: int) -> Array:
    return pilot_clustering(Matrix.of(points[:, :_START_ROWS].T), n_clusters).argmax(axis=0)


def _by_luck(rank: int, n_clusters: int, n_rows: int) -> float:
    """The evidence that a search through one cloud seldom passes. Its constants are simulated."""
    return 2.5 + 0.2 * rank**0.5 + 5 * rank * n_clusters / n_rows


def _is_clear(valley: Valley, needed: float, most_rise: float) -> bool:
    """Heavy tails also differ from a normal cloud, so the middle must be thin in itself too."""
    return valley.evidence > needed and valley.depth < _DEPTH and valley.rise < most_rise
