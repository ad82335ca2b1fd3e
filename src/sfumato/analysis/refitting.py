"""The evidence on the number of clusters, for a model that may have been given it."""

import numpy as np

from sfumato.analysis.scored import Scored
from sfumato.auto.recipe import Choice
from sfumato.estimators.reuse import choice_on

_CHOICE_ROWS = 10_000


def choice_for(scored: Scored, rng: np.random.Generator) -> Choice:
    """What `n_clusters="auto"` found, or would find if the number was given."""
    model = scored.estimator
    if hasattr(model, "k_scores_"):
        return Choice(model.n_clusters_, model.k_scores_, model.has_structure_)
    if not scored.has_table_model:
        return Choice(model.n_clusters_, {}, None)
    return choice_on(model, scored.rows.take(scored.draw(_CHOICE_ROWS, rng)), rng)
