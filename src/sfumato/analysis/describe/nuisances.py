"""Whether the clusters merely follow a column such as a batch, a site or a survey mode.

Only its name can say that a column is a nuisance: clusters ought to follow a cell type or a
diagnosis just as closely.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from sfumato.analysis import formatting
from sfumato.analysis.describe.description import Description
from sfumato.analysis.profiles import Profiles
from sfumato.arrays import Array
from sfumato.columns.codebook import Kind
from sfumato.columns.rules.identifiers import named_as

# Of the strength. Real groups whose shares go from 80/20 in one batch to 20/80 in another reach
# 0.36. After adjusting, even more unequal mixes are taken as real.
_FOLLOWS, _STILL_FOLLOWS = 0.5, 0.9


class Nuisance(NamedTuple):
    column: Hashable
    # Goodman and Kruskal's tau: the share of the errors in guessing a row's cluster that its level
    # saves, or the reverse, whichever is more. Clusters may join batches, or divide them.
    strength: float
    is_adjusted_for: bool

    @property
    def title(self) -> str:
        return f"“{formatting.column_text(self.column)}”"

    @property
    def sentence(self) -> str:
        if self.is_adjusted_for:
            return (
                f"The clusters follow {self.title} even after adjusting for it. Its levels share "
                "too few clusters for its effect to be told from a real difference."
            )
        return (
            f"The clusters largely follow {self.title}. If that is a nuisance, such as a batch or "
            "a survey mode, take it out with --adjust-for (adjust_for in Python)."
        )


def followed_nuisance(description: Description, adjusted_for: list[Hashable]) -> Nuisance | None:
    """The nuisance that the clusters follow most closely, if they follow any."""
    found = [
        Nuisance(name, _strength(counts, n_rows), name in adjusted_for)
        for profiles in filter(None, [description.profiles, description.described])
        for n_rows in [profiles.effective_rows.sum()]
        for name, counts in _crosstabs(profiles, adjusted_for)
    ]
    found = [x for x in found if x.strength >= (_STILL_FOLLOWS if x.is_adjusted_for else _FOLLOWS)]
    return max(found, key=lambda nuisance: nuisance.strength, default=None)


def _crosstabs(profiles: Profiles, named: list[Hashable]) -> Iterator[tuple[Hashable, Array]]:
    """Each likely nuisance that holds labels or codes, and its weights by cluster and level."""
    counter, totals, columns = profiles.counter, profiles.totals, profiles.counter.columns
    if counter.counts_terms or columns.names is None:
        return
    has_labels, among = counter.kinds >= Kind.ORDERED, np.zeros(columns.n_columns, bool)
    among[columns.used] = has_labels | profiles.holds_codes | profiles.is_share
    among[columns.used] &= profiles.nameable
    is_named = np.array([name in named for name in columns.names])
    is_nuisance = named_as("roles.nuisances", columns.names, among) | (among & is_named)
    for used in np.flatnonzero(is_nuisance[columns.used]):
        if has_labels[used]:
            counts = totals.entries[:, counter.column == used]
        elif profiles.holds_codes[used]:
            counts = totals.codes[:, profiles.code_bins.column == used]
        else:  # zeros and ones
            ones = np.nan_to_num(profiles.values[:-1, counter.starts[used]])
            counts = np.column_stack([ones, 1 - ones]) * profiles.answered[:-1, used, None]
        yield columns.name(columns.used[used]), counts


def _strength(counts: Array, n_rows: float) -> float:
    counts = counts[counts.sum(axis=1) > 0][:, counts.sum(axis=0) > 0]
    if min(counts.shape) < 2:
        return 0.0
    return max(_tau(joint, n_rows) for joint in (counts / counts.sum(), counts.T / counts.sum()))


def _tau(joint: Array, n_rows: float) -> float:
    """How well the rows of a joint distribution predict its columns, beyond what chance gives."""
    errors = 1 - np.square(joint.sum(axis=0)).sum()
    errors_left = 1 - (np.square(joint).sum(axis=1) / joint.sum(axis=1)).sum()
    if n_rows <= len(joint) or errors <= 0:
        return 0.0
    return float(1 - errors_left / errors * (n_rows - 1) / (n_rows - len(joint)))
