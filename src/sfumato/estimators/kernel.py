"""The kernel methods: kernel fuzzy c-means and the noise-robust IKFCM."""

from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

from sklearn.exceptions import NotFittedError

from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.columns.inputs.precomputed import new_gram, training_gram
from sfumato.columns.options import ColumnOptions
from sfumato.engines.data import Data, LocalData
from sfumato.estimators.distances import learn_distance_map, takes_distances
from sfumato.estimators.fcm import FuzzyClusterer
from sfumato.estimators.inputs import training_rows
from sfumato.estimators.parameters import with_parameters
from sfumato.estimators.training import TrainingSet
from sfumato.model import Model
from sfumato.optimize.kernel import fit_in_feature_space, fit_in_input_space, fit_precomputed
from sfumato.optimize.request import Fit, FitRequest
from sfumato.optimize.summary import total_distances
from sfumato.selection.choice import Choice, choose_for_precomputed, choose_in_kernel_space
from sfumato.transforms.kernels import Kernel, automatic_gamma


@with_parameters
class KernelClusterer(FuzzyClusterer):
    """A clusterer that measures distances with a kernel.

    Parameters
    ----------
    kernel : {"auto", "linear", "rbf", "poly", "tanimoto", "precomputed", "distances"} or callable
        A callable takes two matrices and returns the kernel between their rows. With
        "precomputed", new rows are K(new, training), or the pair of that and K(x, x). With
        "distances", a row holds its distance to each training row.
    gamma : float or "auto"
        "rbf" is exp(-gamma |x - y|^2) and "poly" is (gamma x.y + coef0)^degree.
    rank : int, "auto" or None
        Dimensions kept of the kernel's feature space. None keeps all, at n x n memory.
    degree : int
        The power to which the "poly" kernel is raised.
    coef0 : float
        The constant that the "poly" kernel adds before that.

    Attributes
    ----------
    kernel_ : str or callable
        The kernel that was used.
    gamma_ : float or None
        Its width, if it has one.
    """

    _: KW_ONLY
    kernel: str | Callable[[Any, Any], Any] = "auto"
    gamma: float | str = "auto"
    degree: int = 3
    coef0: float = 1.0
    rank: int | str | None = "auto"

    def _kernel_on(self, space: Euclidean, kind: Any) -> Kernel:
        """Build the kernel `kind` over `space`, with gamma chosen from the data if it is "auto"."""
        gamma = automatic_gamma(kind, space) if self.gamma == "auto" else float(self.gamma)
        return Kernel(kind, space, gamma, self.degree, self.coef0)

    def _store_kernel(self, kind: Any, gamma: float | None) -> None:
        self.kernel_, self.gamma_ = kind, gamma if kind in ("rbf", "poly") else None

    def _check_device(self, kind: Any, X: Any) -> None:
        on_gpu = self.device != "cpu" or getattr(X, "is_cuda", False)
        if on_gpu and (callable(kind) or kind in ("precomputed", "distances")):
            raise ValueError(
                "A callable or precomputed kernel runs on the CPU only. "
                'Pass device="cpu" and data that is on the host.'
            )

    def column_options(self) -> ColumnOptions:
        """This estimator's settings for inferring the kinds and roles of a table's columns."""
        return replace(super().column_options(), distances=takes_distances(self))

    def _distance_map(self) -> Any:
        """A refit to some of the rows keeps the coordinates, which only all the rows can give."""
        if hasattr(self, "model_"):
            return self.model_.transforms[0]
        return self._learned_distance_map

    def _store(self, fit: Fit, request: FitRequest, training: TrainingSet) -> None:
        self.__dict__.pop("_learned_distance_map", None)
        super()._store(fit, request, training)

    # With a precomputed kernel the input is a Gram matrix, and the estimator has no `columns_`.
    # The methods below replace each step of the base class that uses them.

    def _encode_training(self, X: Any, sample_weight: Any) -> TrainingSet:
        self._check_device(self.kernel, X)
        if takes_distances(self):
            table, rows = training_rows(X, self.column_options(), sample_weight, self.device)
            self._store_columns(table.columns)
            self._learned_distance_map = learn_distance_map(table, self.rank)
            return TrainingSet(rows, table.columns)
        if self.kernel != "precomputed":
            return super()._encode_training(X, sample_weight)
        if (options := self.column_options()).basis is not None or options.center_rows is not None:
            raise ValueError(
                "A precomputed kernel has no columns for basis or center_rows. Leave them unset."
            )
        gram = training_gram(X, sample_weight)
        self.described_columns_ = list[Any]()
        self.n_features_in_, self.ignored_columns_ = gram.width, dict[Any, str]()
        return TrainingSet(LocalData.of(gram), columns=None)

    def _encode_init(self) -> Matrix:
        if self.kernel != "precomputed":
            return super()._encode_init()
        raise ValueError("A precomputed kernel has no centres to start from. Leave init unset.")

    def _choice(self, request: FitRequest) -> Choice:
        if takes_distances(self):
            return choose_in_kernel_space(request, self._distance_map())
        if self.kernel != "precomputed":
            return super()._choice(request)
        return choose_for_precomputed(request)

    def _decode_centres(self) -> Any:
        if self.kernel_ != "precomputed":
            return super()._decode_centres()
        raise NotFittedError("A model of a precomputed kernel has no cluster_centers_.")

    def _new_rows(self, X: Any, sample_weight: Any = None, labels_only: bool = False) -> Data:
        self._check_device(self.kernel_, X)
        if self.kernel_ != "precomputed":
            return super()._new_rows(X, sample_weight)
        # K(x, x) adds the same to a row's distance from every prototype, so labels do not need it.
        kernel_map: Any = self.model_.transforms[0]
        diagonal_optional = labels_only or kernel_map.unit_diagonal
        owner = type(self).__name__
        gram = new_gram(X, sample_weight, self.n_features_in_, diagonal_optional, owner)
        return LocalData.of(gram)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if takes_distances(self):
            tags.input_tags.pairwise = True
        if self.kernel == "precomputed":
            tags.input_tags.pairwise = True
            tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = False
        return tags


@with_parameters
class KernelFCM(KernelClusterer):
    """Fuzzy c-means with distances measured through a kernel, which is Gaussian by default.

    Up to 1,500 rows the kernel is exact. Beyond, a low-rank map keeps the cost linear in rows.

    Parameters
    ----------
    prototypes : {"feature", "input"}
        Whether a prototype is a mean in the kernel's feature space, as in [1]_, or a point of the
        table. "input" needs the "rbf" or "linear" kernel.

    References
    ----------
    .. [1] Ye, F. Research and application of high dimensional discrete data clustering algorithm
       based on kernel function.

    Examples
    --------
    >>> import sfumato
    >>> from sklearn.datasets import load_iris
    >>> flowers, species = load_iris(return_X_y=True)
    >>> model = sfumato.KernelFCM(3, gamma=0.5, random_state=0).fit(flowers)
    >>> model.kernel_, model.predict_proba(flowers[:2]).shape
    ('rbf', (2, 3))
    """

    _: KW_ONLY
    prototypes: str = "feature"

    def _solve(self, request: FitRequest) -> Fit:
        kind = "rbf" if self.kernel == "auto" else self.kernel
        if self.prototypes == "input" and kind not in ("rbf", "linear"):
            raise ValueError(
                f'prototypes="input" has no update rule for kernel={kind!r}. '
                'Use prototypes="feature", or the "rbf" or "linear" kernel.'
            )
        if kind == "distances":
            self._store_kernel(kind, None)
            return request.fit_after(self._distance_map())
        if kind == "precomputed":
            self._store_kernel(kind, None)
            return fit_precomputed(request, self.rank)
        space = Euclidean.of(self.columns_.features)
        if self.prototypes == "input" and kind == "rbf":
            fit = fit_in_input_space(request, space, self.gamma)
            self._store_kernel(kind, fit.solution.family.gamma)
            return fit
        kernel = self._kernel_on(space, kind)
        self._store_kernel(kind, kernel.gamma)
        return fit_in_feature_space(request, kernel, self.rank)


@with_parameters
class IKFCM(FuzzyClusterer):
    """Noise-robust kernel fuzzy c-means: Gaussian input-space prototypes and a noise cluster.

    Outliers barely move a prototype. This is one interpretation of a method that [1]_ describes
    only by its properties, with the noise cluster of [2]_.

    Parameters
    ----------
    gamma : float or "auto"
        The kernel is exp(-gamma |x - y|^2). "auto" comes from near pairs, and resists outliers.

    Attributes
    ----------
    cluster_typicality_ : ndarray of shape (n_rows, n_clusters_)
        The memberships that are left once the noise cluster has taken its share.
    delta_ : float
        The noise cluster's distance from every row.
    gamma_ : float
        The width that was used.
    kernel_ : str
        Always "rbf".

    References
    ----------
    .. [1] Ye, F. Research and application of high dimensional discrete data clustering algorithm
       based on kernel function.
    .. [2] Dave, R. N. (1991). Characterization and detection of noise in clustering. Pattern
       Recognition Letters 12(11).

    Examples
    --------
    >>> import sfumato
    >>> from sklearn.datasets import load_iris
    >>> flowers, species = load_iris(return_X_y=True)
    >>> model = sfumato.IKFCM(3, random_state=0).fit(sfumato.datasets.add_outliers(flowers))
    >>> sfumato.metrics.matched_errors(species, model.labels_[:150]) < 20
    True
    """

    _: KW_ONLY
    gamma: float | str = "auto"

    _row_results: ClassVar[tuple[str, ...]] = ("cluster_typicality",)

    def _solve(self, request: FitRequest) -> Fit:
        space = Euclidean.of(self.columns_.features)
        without_noise = fit_in_input_space(request, space, self.gamma)
        family = without_noise.solution.family
        totals = total_distances(Model(None, (), family), without_noise.data)
        self.kernel_, self.gamma_ = "rbf", family.gamma
        # The noise distance is the mean distance between a row and a prototype.
        self.delta_ = float(totals.distances) / totals.total_weight / len(totals.mass) or 1.0
        return request.refit(without_noise, replace(family, delta=self.delta_))
