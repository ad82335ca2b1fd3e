"""The base class of all estimators: the parameters and fitted attributes that concern columns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from sfumato.columns.codebook import Role
from sfumato.columns.description import Columns
from sfumato.columns.options import ColumnOptions
from sfumato.engines.threads import running
from sfumato.estimators.parameters import check_parameters, with_parameters
from sfumato.files.codebook_file import read_codebook


@with_parameters
class TableEstimator(BaseEstimator):
    """An estimator that takes a raw table.

    Parameters
    ----------
    categorical : list of names or positions, or "all"
        Columns to read as unordered levels although they hold numbers.
    ordinal : dict
        For each ordered column, its levels from lowest to highest.
    ignore : list of names, positions or patterns such as "Q9_*"
        Columns to leave out.
    random_state : int or generator
        One seed gives one result, whatever `n_jobs` is. None follows `numpy.random.seed`.
    n_jobs : int
        Threads to use; `OMP_NUM_THREADS`, or else all cores.

    Attributes
    ----------
    ignored_columns_ : dict
        Each column that was left out, with the reason.
    described_columns_ : list
        The columns outside a clusterer's `basis`, which are profiled but not clustered on.
    n_features_in_ : int
        The number of columns in the training table.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if all are text.
    """

    _: KW_ONLY
    categorical: Any = None
    ordinal: Mapping[Any, Any] | None = None
    ignore: Any = None
    random_state: Any = None
    n_jobs: int | None = None

    # Fields of `ColumnOptions` that the method fixes, and the user cannot set.
    _column_defaults: ClassVar[dict[str, Any]] = {"sparse_scale": "auto"}

    def column_options(self) -> ColumnOptions:
        """This estimator's settings for inferring the kinds and roles of a table's columns."""
        optional = "scale", "keep", "basis", "center_rows", "adjust_for"
        given = {name: getattr(self, name) for name in optional if hasattr(self, name)}
        given["codebook"] = read_codebook(getattr(self, "codebook", None))
        return ColumnOptions(
            self.categorical, self.ordinal, self.ignore, **given, **self._column_defaults
        )

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """The context of a fit: check the parameters, drop the last fit, and set the threads.

        If the new fit raises, the last one is restored.
        """
        check_parameters(self)
        state = self.__dict__
        previous = state.copy()
        for name in previous:
            if is_fitted_name(name):
                del state[name]
        try:
            with running(self.n_jobs):
                yield
        except BaseException:
            state.clear()
            state.update(previous)
            raise

    def _store_columns(self, columns: Columns) -> None:
        self.__dict__.update(column_attributes(columns))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def is_fitted_name(name: str) -> bool:
    """Whether `name` is that of a fitted attribute, by scikit-learn's convention."""
    return name.endswith("_") and not name.startswith("_")


def column_attributes(columns: Columns) -> dict[str, Any]:
    """The fitted attributes that are derived from `columns`, by name."""
    attributes = {
        "columns_": columns,
        "n_features_in_": columns.n_columns,
        "ignored_columns_": columns.left_out(),
        "described_columns_": columns.with_role(Role.DESCRIBED),
        "scale_": columns.scale,
    }
    if columns.names is not None and all(isinstance(name, str) for name in columns.names):
        attributes["feature_names_in_"] = np.array(columns.names, object)
    return attributes
