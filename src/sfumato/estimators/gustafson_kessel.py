"""Gustafson-Kessel clustering: fuzzy c-means with a covariance matrix for each cluster."""

from dataclasses import KW_ONLY

from sfumato import limits
from sfumato.blocks.euclidean import Euclidean
from sfumato.default.sample import sample_table
from sfumato.estimators.fcm import FuzzyClusterer
from sfumato.estimators.parameters import with_parameters
from sfumato.families.base import Typicality
from sfumato.families.gustafson_kessel import EllipsoidalFuzzy
from sfumato.optimize.request import Fit, FitRequest
from sfumato.transforms.projection import Projection

_MIN_AUTO_RANK, _MAX_AUTO_RANK = 12, 32
_RANK_LIMIT = 256


@with_parameters
class GustafsonKessel(FuzzyClusterer):
    """Fuzzy clusters that are ellipsoids, of different shapes and equal volumes.

    Each cluster uses the Mahalanobis distance of its covariance, so it may be long and tilted. A
    wide table is clustered along its leading principal axes.

    Parameters
    ----------
    shrinkage : float in (0, 1]
        How far each covariance is shrunk towards a sphere. 1 gives fuzzy c-means.
    rank : int, "auto" or None
        The most principal axes to use, up to 256. "auto" takes two for each cluster, from 12 to
        32, and None takes all.

    Attributes
    ----------
    rank_ : int
        The number of axes that were used.

    References
    ----------
    .. [1] Gustafson, D. E. and Kessel, W. C. (1979). Fuzzy clustering with a fuzzy covariance
       matrix. IEEE Conference on Decision and Control.

    Examples
    --------
    >>> import sfumato
    >>> from sklearn.datasets import load_iris
    >>> flowers, species = load_iris(return_X_y=True)
    >>> labels = sfumato.GustafsonKessel(3, random_state=0).fit_predict(flowers)
    >>> sfumato.metrics.matched_errors(species, labels) < 8  # FCM makes 16
    True
    """

    _: KW_ONLY
    shrinkage: float = 0.1
    rank: int | str | None = "auto"

    def _solve(self, request: FitRequest) -> Fit:
        space, n_clusters = Euclidean.of(self.columns_.features), request.settings.n_clusters
        sample = sample_table(request, space)
        auto_rank = max(min(2 * n_clusters, _MAX_AUTO_RANK), _MIN_AUTO_RANK)
        max_rank = auto_rank if self.rank == "auto" else int(self.rank or space.features.width)
        limits.refuse_above(min(max_rank, space.features.width), _RANK_LIMIT, "axes", "Lower rank.")
        projection = Projection(sample.space, sample.principal_axes(max_rank))
        self.rank_ = rank = projection.width
        # At 1 + 2 / rank, memberships are about the posterior of Gaussian clusters.
        family = EllipsoidalFuzzy(Euclidean.plain(rank), m=1 + 2 / rank, shrinkage=self.shrinkage)
        fit = request.fit(family, (projection,))
        # If axes were dropped, an outlier may lie along them, so typicality uses all features.
        is_full_rank = rank < max_rank or rank == space.features.width
        return fit if is_full_rank else fit.with_typicality(Typicality(space))
