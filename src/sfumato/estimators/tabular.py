"""What every estimator shares: the column parameters, and what it learns about the columns."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator

from sfumato.columns.description import Columns
from sfumato.columns.encoded import EncodedTable
from sfumato.columns.options import Options
from sfumato.engines.threads import running
from sfumato.estimators.parameters import check_parameters


@dataclass_transform(eq_default=False)
def with_parameters(cls: Any) -> Any:
    """Build `__init__` from the class's fields and its parents', and join their docstrings.

    A class documents its own parameters under "Parameters", so each is described in one place.
    """
    heading = "\n\nParameters\n----------\n"
    summary, _, cls._own_parameters = inspect.cleandoc(cls.__doc__ or "").partition(heading)
    listed = [vars(parent).get("_own_parameters") for parent in cls.__mro__]
    cls.__doc__ = summary + heading + "\n".join(filter(None, listed))
    return dataclass(repr=False, eq=False)(cls)


@with_parameters
class TableEstimator(BaseEstimator):
    """An estimator that takes a raw table.

    Parameters
    ----------
    categorical : names, positions or "all", optional
        Columns to read as unordered levels although they hold numbers.
    ordinal : dict, optional
        For each ordered column, its levels from lowest to highest.
    ignore : names or positions, optional
        Columns to leave out.
    random_state : int or generator, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        Threads to use; all cores by default.
    """

    _: KW_ONLY
    categorical: Any = None
    ordinal: Mapping[Any, Any] | None = None
    ignore: Any = None
    random_state: Any = None
    n_jobs: int | None = None

    # Fields of `Options` that are the class's own habits.
    _habits: ClassVar[dict[str, Any]] = {}

    def column_options(self) -> Options:
        """How this estimator would have a table's columns judged."""
        given = {name: getattr(self, name) for name in ("scale", "keep") if hasattr(self, name)}
        return Options(self.categorical, self.ordinal, self.ignore, **given, **self._habits)

    _options = column_options

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Nothing of the last fit outlives a new one, and all of it outlives one that fails."""
        check_parameters(self)
        state = self.__dict__
        before = state.copy()
        for name in before:
            if name.endswith("_") and not name.startswith("_"):
                del state[name]
        try:
            with running(self.n_jobs):
                yield
        except BaseException:
            state.clear()
            state.update(before)
            raise

    def _remember_columns(self, columns: Columns, X: Any) -> None:
        X = X.table.source if isinstance(X, EncodedTable) else X
        self.columns_ = columns
        self.n_features_in_ = columns.n_columns
        self.ignored_columns_ = columns.left_out()
        self.scale_ = columns.scale
        self.reading_ = getattr(X, "attrs", {}).get("sfumato.reading")
        if columns.names is not None and all(isinstance(name, str) for name in columns.names):
            self.feature_names_in_ = np.array(columns.names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
