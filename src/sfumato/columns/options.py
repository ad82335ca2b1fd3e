"""The user's word on how columns are read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.inputs import Names, describe_column, positions_of
from sfumato.columns.parsing import as_label


@dataclass(frozen=True)
class Options:
    """The column parameters of an estimator, and its own habits."""

    categorical: Any = None
    ordinal: Mapping[Any, Any] | None = None
    ignore: Any = None
    keep: Any = None
    scale: str | None = "auto"
    screen: bool = False  # leave out IDs, timestamps, free text and constant columns
    scale_numbers: bool = False  # "auto" scales a table that holds only numbers, too
    sparse_scale: str | None = None  # what "auto" means for sparse input
    small_integers_are_levels: bool = False

    def resolve(self, names: Names, n_columns: int) -> "Declared":
        def mask(parameter: str) -> Array:
            marks = np.zeros(n_columns, bool)
            marks[positions_of(getattr(self, parameter), names, n_columns, parameter)] = True
            return marks

        nominal, kept = mask("categorical"), mask("keep")
        if not (isinstance(self.categorical, str) and self.categorical == "all"):
            kept |= nominal
        orders = self._orders(names, n_columns)
        kept[list(orders)] = True
        return Declared(nominal, mask("ignore"), kept, orders)

    def _orders(self, names: Names, n_columns: int) -> dict[int, list[Any]]:
        ordinal = self.ordinal or {}
        orders = {}
        positions = positions_of(list(ordinal), names, n_columns, "ordinal")
        for position, levels in zip(positions.tolist(), ordinal.values(), strict=True):
            order = [] if isinstance(levels, str) else [as_label(level) for level in levels]
            if not order or len(set(order)) < len(order):
                raise ValueError(
                    f"ordinal gives {levels!r} for {describe_column(names, position)}. "
                    "List each of its levels once, from lowest to highest."
                )
            orders[position] = order
        return orders


@dataclass(frozen=True)
class Declared:
    """Options by column position."""

    nominal: Array
    ignored: Array
    kept: Array  # never screened out
    orders: dict[int, list[Any]]

    @property
    def discrete(self) -> Array:
        discrete = self.nominal.copy()
        discrete[list(self.orders)] = True
        return discrete
