"""Cell suppression for anonymous results, which have no figure on a few rows.

Hiding such a figure is not enough, since the total less the other groups gives it back. So further
groups are hidden with it, which is known as complementary suppression.
"""

import numpy as np

from sfumato.arrays import Array

LEAST_QUOTED = 10  # rows that an anonymous figure, or the remainder of a subtraction, must rest on


def suppressed(sizes: Array, bases: Array | None = None) -> Array:
    """Which groups' figures to hide, so that those hidden hold `LEAST_QUOTED` rows together.

    `sizes` (groups,) counts their rows. With `bases` (groups, questions), the rows that answered,
    the result is by group and question. The complement is always taken from the smallest groups,
    so that one question or file does not show what another hides.
    """
    order = np.argsort(sizes, kind="stable")

    def with_complement(counts: Array, hidden: Array | bool) -> Array:
        hidden = hidden | ((counts > 0) & (counts < LEAST_QUOTED))
        n_hidden, spare = (counts * hidden).sum(axis=0), (counts * ~hidden)[order]
        is_too_few = (n_hidden > 0) & (n_hidden + spare.cumsum(axis=0) - spare < LEAST_QUOTED)
        hidden[order] |= is_too_few & (spare > 0)
        return hidden

    by_size = with_complement(np.round(sizes), False)
    return by_size if bases is None else with_complement(np.round(bases), by_size[:, None])
