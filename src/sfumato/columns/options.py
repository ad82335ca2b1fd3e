"""The user's word on how columns are read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array, starts_of
from sfumato.columns.codebook import TICK_LEVELS, Change, Options, Question, Reason
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.inputs.containers import Names, column_title, positions_of
from sfumato.columns.inputs.matching import matched_positions
from sfumato.columns.reading import Reading
from sfumato.columns.recoding import Recode


@dataclass(frozen=True)
class ColumnOptions:
    """The column parameters of an estimator, and its method's own ways."""

    categorical: Any = None
    ordinal: Mapping[Any, Any] | None = None
    ignore: Any = None
    keep: Any = None
    scale: str | None = "auto"
    basis: Any = None  # None is every column; the others are described
    center_rows: Any = None
    ids: Any = None  # left out, and known to name the rows
    weight: Any = None  # the column that holds the rows' weights
    screen: bool = False  # leave out IDs, timestamps and free text
    keep_constants: bool = False  # even so
    scale_numbers: bool = False  # "auto" scales a table that holds only numbers, too
    sparse_scale: str | None = None  # for sparse input; "auto" is tf-idf if they are counts
    small_integers_are_levels: bool = False
    takes_centred_rows: bool = True

    def resolve(self, names: Names, n_columns: int, reading: Reading | None = None) -> "Declared":
        def mask(parameter: str) -> Array:
            marks = np.zeros(n_columns, bool)
            wanted = getattr(self, parameter)
            marks[matched_positions(wanted, names, n_columns, parameter, reading)] = True
            return marks

        nominal, kept = mask("categorical"), mask("keep")
        if not _is_all(self.categorical):
            kept |= nominal
        orders = self._orders(names, n_columns)
        kept[list(orders)] = True
        reasons = np.zeros(n_columns, np.int8)
        if self.basis is not None:
            if not (in_basis := mask("basis")).any():
                raise ValueError("basis names no column. Give at least one, or leave it unset.")
            reasons[~in_basis] = Reason.DESCRIBED
        if reading and names and (reading.ids or reading.described):
            named = [own for own in ("basis", "keep") if not _is_all(getattr(self, own))]
            _follow_format(reading, names, np.any([*map(mask, named)], axis=0), reasons, kept)
        given = {"ignore": Reason.IGNORED, "ids": Reason.IDENTIFIER, "weight": Reason.ROW_WEIGHTS}
        for parameter, reason in given.items():
            reasons[mask(parameter)] = reason
        return Declared(nominal, reasons, kept, kept, orders)

    def _orders(self, names: Names, n_columns: int) -> dict[int, list[Any]]:
        ordinal = self.ordinal or {}
        orders = {}
        positions = positions_of(list(ordinal), names, n_columns, "ordinal")
        for position, levels in zip(positions.tolist(), ordinal.values(), strict=True):
            order = [] if isinstance(levels, str) else [as_label(level) for level in levels]
            if not order or len(set(order)) < len(order):
                raise ValueError(
                    f"ordinal gives {levels!r} for {column_title(names, position)}. "
                    "List each of its levels once, from lowest to highest."
                )
            orders[position] = order
        return orders


def _is_all(wanted: Any) -> bool:
    return isinstance(wanted, str) and wanted == "all"


def _follow_format(reading: Reading, names: Names, asked: Any, reasons: Array, kept: Array) -> None:
    """Mark what the file's format says of each column, unless the user `asked` to cluster on it."""
    own = pd.Index(names, dtype=object)
    reasons[own.isin(reading.described) & ~asked] = Reason.DESCRIBED
    reasons[own.isin(reading.ids) & ~asked] = Reason.IDENTIFIER
    kept |= own.isin(reading.kept)


@dataclass(frozen=True)
class Declared:
    """What is decided of each column before its cells are parsed: by the user, or by a rule."""

    nominal: Array
    reasons: Array  # of Reason, for the columns that the user leaves out
    kept: Array  # never screened out
    settled: Array  # by the user, the reader or a rule: no guess changes their cells
    orders: dict[int, list[Any]]
    recodes: dict[int, Recode] = field(default_factory=dict)
    options: dict[Any, Options] = field(default_factory=dict)  # by the name of what was split
    questions: list[Question] = field(default_factory=list)
    changes: dict[int, list[Change]] = field(default_factory=dict)

    def changed(self, changes: dict[int, list[Change]]) -> "Declared":
        added = {c: [*self.changes.get(c, ()), *own] for c, own in changes.items() if own}
        return replace(self, changes=self.changes | added)

    def recoded(self, recodes: dict[int, Recode]) -> "Declared":
        settled = self.settled.copy()
        settled[list(recodes)] = True
        return replace(self, settled=settled, recodes=self.recodes | recodes)

    def spread(self, sizes: Array) -> "Declared":
        """For the table in which each column has become so many. Those that are new are ticks."""
        starts = starts_of(sizes).tolist()
        ticks = np.flatnonzero(np.repeat(sizes > 1, sizes)).tolist()
        moved = replace(
            self,
            nominal=self.nominal.repeat(sizes),
            reasons=self.reasons.repeat(sizes),
            kept=self.kept.repeat(sizes),
            settled=self.settled.repeat(sizes),
            orders={starts[column]: own for column, own in self.orders.items()},
            recodes={starts[column]: own for column, own in self.recodes.items()},
            changes={starts[column]: own for column, own in self.changes.items()},
        )
        return moved.recoded({column: {None: TICK_LEVELS[0]} for column in ticks})

    @property
    def open(self) -> Array:
        """The columns whose cells a rule may still change."""
        return ~(self.settled | self.ignored)

    @property
    def ticks(self) -> list[int]:
        return [column for column, own in self.recodes.items() if TICK_LEVELS[0] in own.values()]

    @property
    def ignored(self) -> Array:
        return self.reasons > 0

    @property
    def weight(self) -> int | None:
        return next(iter(np.flatnonzero(self.reasons == Reason.ROW_WEIGHTS).tolist()), None)

    @property
    def discrete(self) -> Array:
        discrete = self.nominal.copy()
        discrete[list(self.orders)] = True
        return discrete
