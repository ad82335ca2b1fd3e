"""The options that overrule the reader's guesses."""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sfumato.columns.codebook import TEXT_ENTRY, Aggregation, Codebook, Kind
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.parsing.marks import tidy
from sfumato.columns.user_codebook.declarations import DOCUMENTS, MULTI, Declaration, Declarations
from sfumato.columns.user_codebook.edits import declare
from sfumato.files.formats import FORMATS
from sfumato.wording import listed

SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_DECLARED_BY_OPTION = {
    "categorical": Declaration(Kind.CATEGORY.word),
    "numeric": Declaration(Kind.NUMBER.word),
    "ticks": Declaration(Kind.TICK.word),
    "as_typed": Declaration(Kind.TEXT.word),
    "multi": Declaration(MULTI),
    "text": Declaration(DOCUMENTS),
}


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
    log: Aggregation | None = None  # `read_any` then makes a row for each ID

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

    def to_codebook(self, names: Sequence[str]) -> Codebook:
        """The earlier file's codebook, with the lines that these options stand for."""
        like = self.like or Codebook()
        codebook = like.with_entries(dict.fromkeys(like.multi_selects, TEXT_ENTRY))
        for option, patterns, declaration in self._shorthands():
            codebook = declare(codebook, match_columns(patterns, names, option), declaration)
        codebook = codebook.with_fields(match_columns(self.keep, names, "keep"), keep_cells=True)
        return replace(codebook, documents=match_columns(self.text, names, "text"))

    def _shorthands(self) -> Iterator[tuple[str, Sequence[str], Declaration]]:
        """Each option, the columns that it names, and its lines. Later ones go over earlier."""
        for pattern, marks in self.missing.items():
            yield "missing", [pattern], Declaration.missing(map(str.strip, marks))
        for option, declaration in _DECLARED_BY_OPTION.items():
            yield option, getattr(self, option), declaration
        for pattern, levels in self.ordinal.items():
            yield "ordinal", [pattern], Declaration.scale(map(tidy, levels))


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value >= 0
