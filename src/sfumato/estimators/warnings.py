"""What a fit or a prediction may have to tell its caller."""

import sys
import warnings
from collections.abc import Hashable
from typing import Any

from sfumato.wording import listed


def warn(warning: Warning) -> None:
    """Issue a warning that points at the user's own call, however deep it arose."""
    level = 2
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("sfumato."):
        level += 1
    warnings.warn(warning, stacklevel=level)


class CollapseWarning(UserWarning):
    """Some or all clusters coincide, so their memberships say nothing."""


class NoStructureWarning(UserWarning):
    """The table clusters no better than its columns shuffled."""


class UnseenLevelsWarning(UserWarning):
    """New rows hold levels that training did not. `levels` lists them by column."""

    def __init__(self, levels: dict[Hashable, list[Any]]) -> None:
        super().__init__(levels)
        self.levels = levels

    def __str__(self) -> str:
        shown = [f"{column!r}: {listed(found, 4)}" for column, found in self.levels.items()][:5]
        more = f" (and {len(self.levels) - 5} more columns)" if len(self.levels) > 5 else ""
        return f"Levels not seen in training count as missing. {'; '.join(shown)}{more}"
