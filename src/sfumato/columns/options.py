"""An estimator's parameters for its columns, as entries of a codebook."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import (
    Codebook,
    EntriesByPosition,
    Kind,
    Reason,
    Role,
    attached_codebook,
)
from sfumato.columns.covariates import positions_in_table
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.inputs.containers import Names, column_title, positions_of
from sfumato.columns.inputs.matching import matched_positions
from sfumato.columns.inputs.partitions import PartitionedTable
from sfumato.columns.user_codebook.declarations import Declaration, Declarations
from sfumato.columns.user_codebook.edits import declare

# How the default method reads columns. `inspect` and `codebook` read them likewise.
DEFAULT_METHOD: dict[str, Any] = {"screen": True, "scale_numbers": True, "sparse_scale": "tfidf"}


@dataclass(frozen=True)
class ColumnOptions:
    """The column parameters of an estimator, and the settings that its method fixes."""

    categorical: Any = None
    ordinal: Mapping[Any, Any] | None = None
    ignore: Any = None
    keep: Any = None
    scale: str | None = "auto"
    basis: Any = None  # None is every column; the others are described
    center_rows: Any = None
    adjust_for: Any = None  # described, and never in the basis
    ids: Any = None  # left out, and known to name the rows
    described: Any = None  # kept out of the basis, whatever `basis` says
    weight: Any = None  # the column that holds the rows' weights
    codebook: Declarations | None = None  # the user's; the other options go over it
    screen: bool = False  # leave out IDs, timestamps and free text
    keep_constants: bool = False  # even so
    scale_numbers: bool = False  # "auto" scales a table that holds only numbers, too
    sparse_scale: str | None = None  # for sparse input; "auto" is tf-idf if they are counts
    small_integers_are_levels: bool = False
    takes_centred_rows: bool = True
    distances: bool = False  # the columns are the distances to each training row

    @property
    def all_nominal(self) -> bool:
        return _is_all(self.categorical)

    @property
    def guesses_otherwise(self) -> bool:
        """Whether some column may be read otherwise than by the default method with no options."""
        overruling = self.categorical, self.ordinal, self.keep
        return not self.screen or self.keep_constants or any(x is not None for x in overruling)

    def to_codebook(self, table: PartitionedTable) -> Codebook:
        """The entries that these options stand for, and the roles that the file's format gives."""
        names, n_columns, attached = table.names, table.n_columns, attached_codebook(table.source)

        def positions(parameter: str) -> Array:
            wanted = getattr(self, parameter)
            return matched_positions(wanted, names, n_columns, parameter, attached)

        def keys(columns: Array) -> list[Any]:
            return columns.tolist() if names is None else [names[c] for c in columns.tolist()]

        # The reader has looked for the skip rules already.
        codebook = Codebook(skip_rules=None if attached is None else [])
        scales = {name: Declaration.scale(x) for name, x in self._orders(names, n_columns).items()}
        nominal = [] if self.all_nominal else keys(positions("categorical"))
        codebook = declare(codebook, nominal, Declaration(Kind.CATEGORY.word))
        for name, declaration in scales.items():
            codebook = declare(codebook, [name], declaration)
        kept = [*nominal, *scales, *keys(positions("keep"))]
        codebook = codebook.with_fields(kept, keep_cells=True, keep_column=True)
        if self.basis is not None:
            if not len(basis := positions("basis")):
                raise ValueError("basis names no column. Give at least one, or leave it unset.")
            others = keys(np.delete(np.arange(n_columns), basis))
            codebook = declare(codebook, others, Declaration(role=Role.DESCRIBED))
        if attached is not None and names is not None:
            named = [name for name in ("basis", "keep") if not _is_all(getattr(self, name))]
            asked = {name for parameter in named for name in keys(positions(parameter))}
            codebook = _with_roles_of_format(codebook, attached, asked)
        codebook = declare(codebook, keys(positions("described")), Declaration(role=Role.DESCRIBED))
        covariates = keys(positions_in_table(self.adjust_for, table))
        as_covariate = Declaration(role=Role.LEFT_OUT if table.sparse else Role.DESCRIBED)
        codebook = declare(codebook, covariates, as_covariate)
        for parameter, role in ("ignore", Role.LEFT_OUT), ("ids", Role.ID), ("weight", Role.WEIGHT):
            codebook = declare(codebook, keys(positions(parameter)), Declaration(role=role))
        return codebook

    def _orders(self, names: Names, n_columns: int) -> dict[Any, list[Any]]:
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
            orders[position if names is None else names[position]] = order
        return orders


AS_USUAL = ColumnOptions(screen=True, scale="standard")


def entries_for(codebook: Codebook, table: PartitionedTable) -> EntriesByPosition:
    return EntriesByPosition(codebook, table.names, table.n_columns)


def _is_all(wanted: Any) -> bool:
    return isinstance(wanted, str) and wanted == "all"


def _with_roles_of_format(codebook: Codebook, attached: Codebook, asked: set[Any]) -> Codebook:
    """Add the roles that a file's format gives, unless the user `asked` to cluster on a column."""
    for reason in Reason.DESCRIBED, Reason.IDENTIFIER, Reason.LIKELY_WEIGHT:
        names = [name for name in attached.names_with(reason) if name not in asked]
        codebook = codebook.with_fields(names, reason=reason)
    kept = [name for name, entry in attached.entries.items() if entry.keep_column]
    return codebook.with_fields(kept, keep_cells=True, keep_column=True)
