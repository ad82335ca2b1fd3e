"""Which columns a user means by a name, a position or a pattern."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import Codebook, Kind
from sfumato.columns.inputs.containers import Names, positions_of
from sfumato.wording import listed

# These options try a case-sensitive match first, so that `A*` selects A1 to A5 but not `age`.
_MATCH_CASE_FIRST = "basis", "center_rows", "candidates"


def match_columns(
    patterns: Iterable[str], names: Sequence[str], option: str, codebook: Codebook | None = None
) -> list[str]:
    """The columns that a user means: by name, in any letter case, with `*` for any text.

    Failing that, `Q1` means `Q1 (How old are you?)`, and `Pets` its options such as `Cat (Pets)`.
    """
    known = set(names)
    matched: list[str] = []
    for pattern in patterns:
        matches = _matches(pattern, names, codebook, option.lstrip("-") in _MATCH_CASE_FIRST)
        columns = [pattern] if pattern in known else next(filter(None, matches), None)
        if not columns:
            close = difflib.get_close_matches(pattern, names[:5000], cutoff=0.5)
            hint = f"Did you mean {listed(close)}?" if close else f"There are {listed(names)}."
            raise ValueError(f"{option} names {pattern!r}, but there is no such column. {hint}")
        matched += columns
    return list(dict.fromkeys(matched))


def _matches(
    pattern: str, names: Sequence[str], codebook: Codebook | None, heed_case: bool
) -> Iterator[list[str]]:
    """The matching names under each interpretation of the pattern, the likeliest first."""
    cases = [re.NOFLAG] * heed_case + [re.IGNORECASE]
    for tests in zip(*(_tests(pattern, codebook, case) for case in cases), strict=True):
        yield from (list(filter(test, names)) for test in tests)


def _tests(
    pattern: str, codebook: Codebook | None, case: re.RegexFlag
) -> list[Callable[[str], Any]]:
    parts = map(re.escape, " ".join(pattern.split()).split("*"))
    wanted = ".*".join(parts)
    fits = re.compile(wanted, case).fullmatch
    is_its_option = re.compile(rf".* \({wanted}\)", case).fullmatch
    # The file's header comes first: "Q*" means all of "Q7", and not "Quinoa (Foods)".
    options = codebook.multi_selects if codebook else {}
    headers = {box: header for header, split in options.items() for box in split.columns}
    entries = codebook.entries if codebook else {}
    ticks = {name for name, entry in entries.items() if entry.kind == Kind.TICK}
    return [
        lambda name: fits(headers.get(name, name)) or (name in ticks and is_its_option(name)),
        fits,
        lambda name: fits(name.partition(" (")[0]),
        is_its_option,
    ]


def means_all(wanted: Any, names: Names) -> bool:
    """The command line gives "all" in a list."""
    if isinstance(wanted, list) and len(wanted) == 1 and "all" not in (names or ()):
        (wanted,) = wanted
    return isinstance(wanted, str) and wanted == "all"


def matched_positions(
    wanted: Any, names: Names, n_columns: int, parameter: str, codebook: Codebook | None = None
) -> Array:
    """`positions_of`, where a text that is no column's name is a pattern."""
    if wanted is None or means_all(wanted, names):
        return positions_of(None if wanted is None else "all", names, n_columns, parameter)
    is_many = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    by_text = {str(name): name for name in names or ()}
    texts, items = list(by_text), list[Any]()
    for item in wanted if is_many else [wanted]:
        if not isinstance(item, str):
            items.append(item)
        elif names is None:
            items.append(int(item) if item.isdecimal() else item)
        elif item in by_text:
            items.append(by_text[item])
        else:
            items += [by_text[text] for text in match_columns([item], texts, parameter, codebook)]
    return np.unique(positions_of(items, names, n_columns, parameter))
