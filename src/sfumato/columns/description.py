"""How each column of the training table becomes features. A fitted model keeps this."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sfumato.arrays import Array, require, starts_of, within
from sfumato.blocks.features import Features
from sfumato.columns.inputs import Names, describe_column
from sfumato.columns.options import Declared, Options
from sfumato.columns.parsing import Kind
from sfumato.columns.profile import Profile
from sfumato.columns.screening import Reason, screen
from sfumato.columns.vocabulary import Vocabulary, build_vocabulary, nominal_levels

SPARSE_SCALES = "tfidf", "presence"
_CELLS_WORTH_FLOAT32 = 100_000


@dataclass(frozen=True)
class Columns:
    """Arrays have one entry for each column of the table, left out or not.

    A number x, or the rank of an ordinal level, becomes `(x - centre) * factor`. A nominal level
    becomes a 1 in its own feature.
    """

    names: list[Hashable] | None  # None for an array
    kinds: Array  # of Kind
    reasons: Array  # of Reason; 0 for a column in use
    missing_share: Array
    centre: Array
    factor: Array
    vocabulary: Vocabulary
    features: Features  # of the columns in use
    scale: str | None
    sparse: bool
    single_precision: bool  # of the arithmetic
    float32_input: bool  # whether results are float32 too

    @property
    def n_columns(self) -> int:
        return len(self.kinds)

    @property
    def dtype(self) -> Any:
        return np.float32 if self.single_precision else np.float64

    @cached_property
    def used(self) -> Array:
        """Positions of the columns in use."""
        return np.flatnonzero(self.reasons == Reason.USED)

    @cached_property
    def used_index(self) -> Array:
        """For a column in use, its place among them."""
        return np.cumsum(self.reasons == Reason.USED) - 1

    @cached_property
    def discrete(self) -> Array:
        return self.kinds >= Kind.ORDINAL

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.missing_share[self.used].any())

    def name(self, column: int) -> Hashable:
        return int(column) if self.names is None else self.names[column]

    def left_out(self) -> dict[Hashable, str]:
        """Each column that is not used, with the reason."""
        positions = np.flatnonzero(self.reasons).tolist()
        texts = [reason.text for reason in Reason]
        return {self.name(column): texts[self.reasons[column]] for column in positions}

    def for_all_columns(self, by_used_column: Array) -> Array:
        """Widen the last axis to the whole table, with 0 for the columns left out."""
        widened = np.zeros((*by_used_column.shape[:-1], self.n_columns), by_used_column.dtype)
        widened[..., self.used] = by_used_column
        return widened

    def check(self) -> None:
        """Refuse a schema, read from a file, whose parts do not fit together."""
        by_column = self.kinds, self.reasons, self.missing_share, self.centre, self.factor
        require(all(values.shape == (self.n_columns,) for values in by_column), "columns")
        require(self.names is None or len(self.names) == self.n_columns, "column names")
        require(within(self.kinds, len(Kind)) and within(self.reasons, len(Reason)), "column kinds")
        self.vocabulary.check(self.n_columns)
        self.features.check()
        widths = np.where(self.kinds == Kind.NOMINAL, np.diff(self.vocabulary.starts), 1)
        require(np.array_equal(widths[self.used], np.diff(self.features.starts)), "features")


def build_schema(
    profile: Profile,
    declared: Declared,
    options: Options,
    names: list[Hashable] | None,
    sparse: bool = False,
) -> Columns:
    n_columns = len(profile.kinds)
    columns, labels, weights = nominal_levels(profile)
    n_levels = np.bincount(columns, minlength=n_columns)
    reasons = screen(profile, n_levels, declared, names, options.screen and not sparse)
    if sparse and np.any(unseen := (profile.low == profile.high)) and not unseen.all():
        reasons[unseen & (reasons == Reason.USED)] = Reason.EMPTY
    used = reasons == Reason.USED
    if not used.any():
        raise ValueError(
            f"None of the {n_columns} columns is left to cluster on: each is empty or ignored."
        )
    scale = _choose_scale(options, profile.kinds[used], sparse)
    factor = _factors(profile, scale)
    centre = np.zeros(n_columns) if sparse else profile.mean
    # Small tables gain no speed from float32, and scaled ones lose nothing that matters.
    large = profile.n_rows * used.sum() > _CELLS_WORTH_FLOAT32
    single = profile.float32_input or bool(large and (profile.single_precision or options.screen))
    _refuse_overflow(profile, factor * used, names, single)
    # Free text is not kept: it would bloat the model, and may be private.
    kept = (used | (reasons == Reason.CONSTANT))[columns]
    vocabulary = build_vocabulary(columns[kept], labels[kept], profile.orders, n_columns)
    shares = (weights / profile.observed[columns])[used[columns]]
    features = _features(profile, used, n_levels, centre, factor, None if sparse else scale)
    levels = features.by_feature(features.nominal)
    features.mean[levels], features.variance[levels] = shares, shares * (1 - shares)
    if labels.dtype == object:
        features.presence[levels] = [label is not False for label in labels[used[columns]]]
    missing_share = np.where(declared.ignored, 0, 1 - profile.observed / profile.total_weight)
    missing_share[missing_share < 1e-12] = 0
    return Columns(
        names, profile.kinds, reasons, missing_share, centre, factor, vocabulary, features,
        scale, sparse, single, profile.float32_input,
    )  # fmt: skip


def _choose_scale(options: Options, kinds: Array, sparse: bool) -> str | None:
    if options.scale in SPARSE_SCALES and not sparse:
        raise ValueError(
            f"scale={options.scale!r} is for sparse input. Pass a SciPy sparse matrix."
        )
    if options.scale != "auto":
        return options.scale
    if sparse:
        return options.sparse_scale
    return "standard" if options.scale_numbers or np.any(kinds != Kind.NUMBER) else None


def _factors(profile: Profile, scale: str | None) -> Array:
    """For "tfidf" the profile is that of presence, whose mean is the share of rows with a term."""
    if scale == "tfidf":
        total = profile.total_weight
        return 1 + np.log((1 + total) / (1 + profile.mean * total))
    units = {"standard": profile.deviation / 2, "range": profile.high / 2 - profile.low / 2}
    half_unit = units.get(scale or "", np.zeros(len(profile.kinds)))
    return 0.5 / np.where((half_unit > 0) & (profile.high > profile.low), half_unit, 0.5)


def _refuse_overflow(profile: Profile, factor: Array, names: Names, single: bool) -> None:
    limit = 1e15 if single else 1e151
    reach = np.where(profile.kinds == Kind.NOMINAL, 1, profile.high / 2 - profile.low / 2) * factor
    column = int(np.argmax(reach))
    if reach[column] > limit or 0 < reach[column] < 1e4 / limit:
        raise ValueError(
            f"Values in {describe_column(names, column)} reach {profile.high[column]:.3g}, and a "
            'float cannot hold their squares. Pass scale="standard".'
        )


def _features(
    profile: Profile, used: Array, n_levels: Array, centre: Array, factor: Array, scale: str | None
) -> Features:
    """Features with the statistics of number columns in place; levels get theirs afterwards."""
    nominal = profile.kinds[used] == Kind.NOMINAL
    sizes = np.where(nominal, n_levels[used], 1)
    zero = {"standard": centre, "range": profile.low}.get(scale or "", 0)

    def by_feature(values: Array) -> Array:
        return np.repeat(np.where(nominal, 0, (values * factor)[used]), sizes)

    extent = np.where(nominal, 1, (profile.high * factor - profile.low * factor)[used])
    mean, variance = by_feature(profile.mean - centre), by_feature(profile.deviation) ** 2
    presence = np.ones(len(mean), bool)
    return Features(
        starts_of(sizes), nominal, extent, mean, variance, by_feature(zero - centre), presence
    )
