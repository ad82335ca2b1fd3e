"""The warnings that a fit or a prediction can issue."""

import sys
import warnings
from collections.abc import Hashable
from typing import Any

from sfumato.wording import listed


def warn(warning: Warning) -> None:
    """Issue a warning that points at the first caller outside sfumato."""
    level = 2
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("sfumato."):
        level += 1
    warnings.warn(warning, stacklevel=level)


class CollapseWarning(UserWarning):
    """Some or all clusters coincide, so their memberships say nothing.

    The message gives an `m` that keeps them apart, or asks for fewer clusters.

    Examples
    --------
    >>> import sfumato
    >>> import warnings
    >>> bits, _ = sfumato.datasets.make_bits()
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = sfumato.FCM(3, m=2, random_state=0).fit(bits)
    >>> caught[0].category is sfumato.CollapseWarning
    True
    """


class NoStructureWarning(UserWarning):
    """The table clusters no better than a copy in which each column is shuffled.

    Only a fit with `n_clusters="auto"` tests this. It then puts all rows in one cluster.

    Examples
    --------
    >>> import sfumato
    >>> import warnings
    >>> noise = sfumato.datasets.make_categorical(200, 10, fidelity=0).frame()
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = sfumato.FCM("auto", random_state=0).fit(noise)
    >>> caught[0].category is sfumato.NoStructureWarning, model.structure_, model.n_clusters_
    (True, 'none', 1)
    """


class UnseenLevelsWarning(UserWarning):
    """New rows hold levels that training did not. Those cells count as missing.

    In a column whose rare labels the model withheld, they count as "(rare answers)" instead, and
    are reported only if three or more rows hold them and they are no contact details.

    Parameters
    ----------
    levels : dict
        For each column, its unseen levels. It is kept as the attribute `levels`.
    covariates : Covariates, default=None
        What the model adjusts for. An unseen level of such a column has no known effect.

    Examples
    --------
    >>> import sfumato
    >>> import warnings
    >>> survey, _ = sfumato.datasets.make_survey(200)
    >>> model = sfumato.FCM(4, random_state=0).fit(survey)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     labels = model.predict(survey.assign(Home="Houseboat"))
    >>> caught[0].message.levels
    {'Home': ['Houseboat']}
    """

    def __init__(self, levels: dict[Hashable, list[Any]], covariates: Any = None) -> None:
        super().__init__(levels)
        self.levels = levels
        self.notes: dict[Hashable, str] = covariates.notes_on(levels) if covariates else {}

    def __str__(self) -> str:
        others = {name: levels for name, levels in self.levels.items() if name not in self.notes}
        shown = [f"{column!r}: {listed(names, 4)}" for column, names in others.items()][:5]
        more = f" (and {len(others) - 5} more columns)" if len(others) > 5 else ""
        fate = "count as missing, or as (rare answers) in a column that has those"
        text = f"Levels not seen in training {fate}. {'; '.join(shown)}{more}"
        return " ".join([*self.notes.values(), *[text] * bool(others)])


class ChangedColumnsWarning(UserWarning):
    """A column of the new rows is blank, or outside its training range, in nearly every row.

    It may be in another unit, or have been lost on the way. A few such rows give no warning. Or
    it has common new wording beside an answer that has vanished, which a `codebook` can map.

    Parameters
    ----------
    columns : dict
        For each such column, how it has changed. It is kept as the attribute `columns`.

    Examples
    --------
    >>> import sfumato
    >>> import warnings
    >>> survey, _ = sfumato.datasets.make_survey(200)
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(survey)
    >>> survey["Weekly spend"] *= 100
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     labels = model.predict(survey)
    >>> list(caught[0].message.columns)
    ['Weekly spend']
    """

    def __init__(self, columns: dict[Hashable, str]) -> None:
        super().__init__(columns)
        self.columns = columns

    def __str__(self) -> str:
        shown = [f"Column {column!r} {change}." for column, change in self.columns.items()][:5]
        more = f" {len(self.columns) - 5:,} more are alike." if len(self.columns) > 5 else ""
        return f"{' '.join(shown)}{more} Check the units and the export."
