"""What a fitted clusterer says of new rows."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from sfumato.engines.data import Data, Statistics
from sfumato.engines.devices import find_device
from sfumato.engines.threads import running
from sfumato.estimators.sources import new_rows
from sfumato.estimators.tabular import TableEstimator
from sfumato.estimators.warnings import warn
from sfumato.model import Model


class RowScorer(TableEstimator):
    """The part of a clusterer that needs only its `model_`."""

    model_: Model
    device: str

    def predict(self, X: Any) -> Any:
        """Each row's cluster of highest membership.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            Rows to score. Columns are matched by name if both tables have names.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._collect(X, "labels")[0]

    def predict_proba(self, X: Any) -> Any:
        """Each row's membership in each cluster.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            Rows to score. Columns are matched by name if both tables have names.

        Returns
        -------
        ndarray of shape (n_rows, n_clusters_)
            Each row sums to 1.
        """
        return self._collect(X, "memberships")[0]

    def score_samples(self, X: Any) -> Any:
        """How typical each row is of its cluster.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            Rows to score. Columns are matched by name if both tables have names.

        Returns
        -------
        ndarray of shape (n_rows,)
            In (0, 1]: 1/2 is usual, and a low row fits no cluster.
        """
        return self._collect(X, "typicality")[0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the objective of these rows.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            Rows to score. Columns are matched by name if both tables have names.
        y : None, default=None
            Ignored.
        sample_weight : array of shape (n_rows,) or str, default=None
            The weights, or the name of their column. Whole weights act as repeated rows.

        Returns
        -------
        float
            It does not compare across `m`, `gamma` or the number of clusters.
        """
        check_is_fitted(self, "model_")
        with running(self.n_jobs):
            return -float(self._new_rows(X, sample_weight).total(self.model_.objective)[0])

    def _new_rows(self, X: Any, sample_weight: Any = None, labels_only: bool = False) -> Data:
        return new_rows(self.columns_, X, sample_weight, self.device, type(self).__name__)

    def _collect(self, X: Any, result: str) -> Statistics:
        check_is_fitted(self, "model_")
        with running(self.n_jobs):
            data = self._new_rows(X, labels_only=result == "labels")
            return data.collect(getattr(self.model_, result))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A model that was fitted on a card still predicts where there is none."""
        super().__setstate__(state)
        if self.device != "cpu" and hasattr(self, "model_"):
            try:
                find_device(str(self.device))
            except ValueError:
                warn(
                    UserWarning(f'There is no {self.device} here. The model now has device="cpu".')
                )
                self.device = "cpu"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")
