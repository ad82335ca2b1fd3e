"""How well clusters that were found in one half of the rows predict the other half.

A method's own objective does not compare across numbers of clusters: it falls with each one, or
is measured after transforms that differ. So all are read as latent classes of the same columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.analysis.pool import Part, Pool
from sfumato.arrays import Array
from sfumato.auto.recoding import Recoded
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.families.latent_class import LatentClasses
from sfumato.families.mixture import Mixture
from sfumato.families.multinomial import Multinomial
from sfumato.search.seeding import from_pulls


@dataclass(frozen=True)
class HeldOut:
    features: Features
    rows: Matrix  # the pool's, as the classes take them
    counts_terms: bool

    @classmethod
    def of(cls, columns: Columns, pool: Pool) -> "HeldOut | None":
        """None for a sparse matrix with negative cells, which cannot be counts."""
        rows = pool.rows
        if not columns.sparse:
            table = Recoded.of(columns.features, rows).with_discrete_as_levels(None)
            return cls(table.features, table.rows, counts_terms=False)
        if any(np.any(block.values < 0) for block in rows.blocks):
            return None
        # Scaling has lost the counts, but not which terms a row holds.
        present = rows.with_cells(lambda cells, _: (cells != 0).astype(cells.dtype))
        return cls(columns.features, present, counts_terms=True)

    def log_likelihood(self, probabilities: Array, training: Part, held: Part) -> float:
        """The mean of the `held` rows, under the classes that the `training` rows make."""
        if not (len(training.positions) and len(held.positions)):
            return np.nan
        pulls = probabilities[training.positions].T[None].astype(np.float64, order="C")
        seen, unseen = training.of(self.rows), held.of(self.rows)
        classes = from_pulls(self._family(seen), seen, pulls)
        return -float(np.average(classes.pulls(unseen)[1][0], weights=unseen.weights))

    def _family(self, seen: Matrix) -> Mixture:
        """Smoothed with one average row, or with as many words as there are terms."""
        space = Euclidean.of(self.features)
        if self.counts_terms:
            mean = space.centred_on(seen).features.mean + 0.5 / seen.n_rows
            smoothing = len(mean) / (mean.sum() * seen.n_rows)
            return Multinomial(Euclidean.of(replace(self.features, mean=mean)), smoothing=smoothing)
        zeros = np.zeros(self.features.width)
        return LatentClasses(
            space, is_count=zeros > 0, units=zeros + 1, zeros=zeros, smoothing=1 / seen.n_rows
        )
