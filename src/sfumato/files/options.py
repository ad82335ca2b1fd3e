"""The options that overrule the reader's guesses."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sfumato.columns.codebook import Codebook
from sfumato.columns.declarations import Declarations
from sfumato.files.formats import FORMATS
from sfumato.wording import listed

SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of `read_table`, which documents them. None means: guess."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    sheet: str | int | None = None
    skip_rows: int | None = None
    header_rows: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column pattern
    categorical: Sequence[str] = ()
    ordinal: Mapping[str, Sequence[str]] = field(default_factory=dict)
    numeric: Sequence[str] = ()
    as_typed: Sequence[str] = ()
    ticks: Sequence[str] = ()
    multi: Sequence[str] = ()
    text: Sequence[str] = ()
    keep: Sequence[str] = ()
    transpose: bool = False
    like: Codebook | None = None
    codebook: Declarations | None = None

    def __post_init__(self) -> None:
        choices = {"format": FORMATS, "decimal": (".", ","), "date_order": ("dmy", "mdy")}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise ValueError(f"{name} is {value!r}; use one of {listed(allowed, 20)}.")
        for name in ("skip_rows", "header_rows"):
            if (value := getattr(self, name)) is not None and not _is_count(value):
                raise ValueError(f"{name} is {value!r}; use a number of rows, 0 or more.")
        if self.separator is not None:
            separator = SEPARATOR_WORDS.get(self.separator, self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
                raise ValueError(f"separator is {separator!r}; use one character, or 'tab'.")
            object.__setattr__(self, "separator", separator)
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f"encoding is {self.encoding!r}; use a name such as 'utf-8' or 'cp1252'."
            ) from None


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value >= 0
