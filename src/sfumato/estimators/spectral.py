"""Spectral clustering after Ng, Jordan and Weiss, with fuzzy memberships."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from sfumato.blocks.euclidean import Euclidean
from sfumato.columns.inputs.containers import is_lazy, on_host
from sfumato.engines.data import Data
from sfumato.estimators.fcm import FuzzyClusterer
from sfumato.estimators.parameters import with_parameters
from sfumato.estimators.training import TrainingSet
from sfumato.optimize.kernel import fit_spectral
from sfumato.optimize.request import Fit, FitRequest


@with_parameters
class NJWSpectral(FuzzyClusterer):
    """Spectral clustering, for clusters that are connected but not convex.

    k-means on the unit-length rows of a Gaussian graph's eigenvectors gives the labels, and the
    distances to its centres give the memberships. `score_samples` is low for a row that is far
    from its neighbours. `cluster_centers_` are means of the table's rows, so that of a ring lies
    in its hole. It runs in memory, on the CPU. `n_clusters="auto"` assumes spherical clusters,
    so give the number for other shapes.

    Parameters
    ----------
    gamma : float or "auto"
        The affinity is exp(-gamma |x - y|^2). "auto" comes from the distances between neighbours,
        and widens the kernel around rows whose neighbours are further than usual.
    n_neighbors : int or "auto"
        Neighbours of each row. "auto" links all pairs of up to 2,000 distinct rows, and 15 beyond.
    n_samples : int or None
        The most rows in the graph; the others are placed by their neighbours, as new rows are.
        None takes every row, at a cost of rows squared unless the table is narrow.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_clusters_,)
        The graph's leading eigenvalues.
    n_neighbors_ : int
        The number of neighbours of each row in the graph.
    gamma_ : float
        The width that was used.
    kernel_ : str
        Always "rbf".

    References
    ----------
    .. [1] Ng, A. Y., Jordan, M. I. and Weiss, Y. (2001). On spectral clustering: analysis and an
       algorithm. Advances in Neural Information Processing Systems 14.

    Examples
    --------
    >>> import sfumato
    >>> from sklearn.datasets import make_circles
    >>> points, ring = make_circles(300, noise=0.03, factor=0.4, random_state=0)
    >>> labels = sfumato.NJWSpectral(2, random_state=0).fit_predict(points)
    >>> sfumato.metrics.matched_errors(ring, labels)
    0
    """

    _: KW_ONLY
    gamma: float | str = "auto"
    n_neighbors: int | str = "auto"
    n_samples: int | None = 10_000

    def _solve(self, request: FitRequest) -> Fit:
        space = Euclidean.of(self.columns_.features)
        fit, self.eigenvalues_ = fit_spectral(
            request, space, self.gamma, self.n_neighbors, self.n_samples
        )
        graph = fit.transforms[0].graph  # type: ignore[attr-defined]
        self.kernel_, self.gamma_, self.n_neighbors_ = "rbf", graph.gamma, graph.nodes.n_neighbors
        return fit

    def _encode_training(self, X: Any, sample_weight: Any) -> TrainingSet:
        return super()._encode_training(self._require_in_memory(X), sample_weight)

    def _new_rows(self, X: Any, sample_weight: Any = None, labels_only: bool = False) -> Data:
        return super()._new_rows(self._require_in_memory(X), sample_weight)

    def _require_in_memory(self, X: Any) -> Any:
        """Return `X` in host memory. Dask and GPU input are refused."""
        if is_lazy(X):
            raise ValueError(
                "NJWSpectral cannot take Dask input: its graph needs the rows in one place. "
                "Pass X.compute() or a sample of it, or use KernelFCM or WeightedKernelFCM."
            )
        if self.device != "cpu" or getattr(X, "is_cuda", False):
            raise ValueError(
                f"NJWSpectral runs on the CPU only, but got device={self.device!r} or a CUDA "
                'tensor. Pass device="cpu" and host data, or use KernelFCM or WeightedKernelFCM.'
            )
        # Tensors and large memory maps become arrays, or they would be sent to other engines.
        return np.asarray(X) if isinstance(X, np.memmap) else on_host(X)
