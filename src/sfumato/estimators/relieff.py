"""ReliefF as a scikit-learn feature selector."""

from dataclasses import KW_ONLY, replace
from numbers import Integral
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from sfumato.arrays import Array
from sfumato.columns.inputs.containers import as_table, is_anndata, names_of
from sfumato.columns.pipeline import learn
from sfumato.default.relieff import relieff
from sfumato.engines.data import draw_rows
from sfumato.estimators.parameters import make_rng, with_parameters
from sfumato.estimators.tabular import TableEstimator


@with_parameters
class ReliefF(SelectorMixin, TableEstimator):
    """Scores columns by how they separate each row from its nearest neighbours in other classes.

    It takes the same raw tables as the clusterers do, with categories and missing cells.

    Parameters
    ----------
    n_features_to_select : int, float or "auto"
        How many columns `transform` keeps, or which share. "auto" keeps those that score above 0.
    n_neighbors : int
        Nearest hits, and nearest misses in each other class, for each row.
    n_samples : int
        Score from this many random rows. None uses every row, at a cost of rows squared.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's score, between -1 and 1. A column that was left out has 0.
    scale_ : str
        Always "range": a difference is a share of its column's range.

    References
    ----------
    Kononenko (1994). Estimating attributes: analysis and extensions of RELIEF. ECML-94, 171-182.

    Robnik-Sikonja and Kononenko (2003). Theoretical and empirical analysis of ReliefF and
    RReliefF. Machine Learning 53, 23-69.

    Examples
    --------
    >>> import sfumato
    >>> from sklearn.datasets import load_iris
    >>> table, species = load_iris(return_X_y=True, as_frame=True)
    >>> list(sfumato.ReliefF(2).fit(table, species).transform(table))
    ['petal length (cm)', 'petal width (cm)']
    """

    n_features_to_select: int | float | str = "auto"
    _: KW_ONLY
    n_neighbors: int = 10
    n_samples: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Score the columns of `X` against the class labels `y`."""
        with self._fitting():
            columns, rows = learn(X, replace(self.column_options(), scale="range"), sample_weight)
            classes = _encode_classes(y, rows.n_rows)
            weighted_rows = np.flatnonzero(rows.row_weights)
            if len(np.unique(classes[weighted_rows])) < 2:
                raise ValueError("y has 1 class. ReliefF needs rows of at least two classes.")
            rng = make_rng(self.random_state)
            queries = draw_rows(len(weighted_rows), None, self.n_samples or len(weighted_rows), rng)
            n_neighbors = 10 if isinstance(self.n_neighbors, str) else self.n_neighbors
            rows = rows if len(weighted_rows) == rows.n_rows else rows.take(weighted_rows)
            score, _ = relieff(columns.features, rows, classes[weighted_rows], n_neighbors, queries)
            self._store_columns(columns)
            self.feature_importances_ = columns.for_all_columns(score)
        return self

    def transform(self, X: Any) -> Any:
        """The selected columns of `X`, in the kind of container that it came in."""
        selected = self.get_support(indices=True)
        table = as_table(X)
        names = names_of(X, table)
        positions = self.columns_.find(selected, names, table.shape[1], "ReliefF")
        if isinstance(X, pd.DataFrame):
            return X.iloc[:, positions]
        if is_anndata(X):
            return X[:, positions]
        if names is not None:
            return nw.from_native(X)[:, positions.tolist()].to_native()
        return (table.to_numpy() if isinstance(table, pd.DataFrame) else table)[:, positions]

    def inverse_transform(self, X: Any) -> Any:
        """The selected columns back in their places, with zeros in the others.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_selected)
            A result of `transform`. Missing cells and text stay as they are.

        Returns
        -------
        ndarray or sparse matrix of shape (n_rows, n_features_in_)
            Sparse if `X` is.
        """
        selected, table = self.get_support(indices=True), as_table(X)
        if table.shape[1] != len(selected):
            raise ValueError(
                f"X has {table.shape[1]} columns, but ReliefF selected {len(selected)}. "
                "Pass a result of transform."
            )
        if sparse.issparse(table):
            return super().inverse_transform(X)
        cells = np.asarray(table)
        if cells.dtype.kind in "mM":  # a zero would pass for a date
            cells = np.asarray(table.astype(object))
        restored = np.zeros((len(cells), self.n_features_in_), cells.dtype)
        restored[:, selected] = cells
        return restored

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        used, requested = self.columns_.used, self.n_features_to_select
        scores = self.feature_importances_[used]
        if isinstance(requested, str):
            count = int(np.sum(scores > 0))
        else:
            count = int(requested if isinstance(requested, Integral) else requested * len(used))
        mask = np.zeros(self.n_features_in_, bool)
        mask[used[np.argsort(-scores, kind="stable")[: max(count, 1)]]] = True
        return mask

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _encode_classes(y: Any, n_rows: int) -> Array:
    """Validate the class labels `y`, and return them as integer codes."""
    if y is None:
        raise ValueError("ReliefF requires y to be passed, but the target y is None.")
    y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"y has {len(y)} labels, but X has {n_rows} rows.")
    classes, labels = pd.factorize(y)
    if classes.min() < 0:
        raise ValueError(f"y is missing in row {np.argmin(classes)}. Leave such rows out.")
    if y.dtype.kind == "f" and type_of_target(labels, input_name="y") == "continuous":
        raise ValueError("y is continuous. ReliefF needs class labels, so cut it into classes.")
    return classes
