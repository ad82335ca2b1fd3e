"""Columns of labels: which cells are missing, which spellings are one level, and their order."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from sfumato.columns.column import ColumnReading
from sfumato.columns.text.distinct import DistinctCells, TypedColumn
from sfumato.columns.text.marks import MISSING_MARKS, digits_first, spelling_key, tidy
from sfumato.columns.text.order import find_order
from sfumato.wording import listed

_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+")
_INITIALS = ({"y", "n"}, {"m", "f"}, {"t", "f"}, {"j", "n"}, {"x"})


def read_labels(
    cells: DistinctCells, plan: ColumnReading | None, declared: frozenset[str]
) -> TypedColumn:
    """A Categorical. `plan` gives the kind, and any levels that are known already."""
    known = list(plan.levels) if plan else []
    texts = [tidy(level) for level in cells.levels.to_pylist()]
    marks = {text for text in texts if text in MISSING_MARKS and text not in known}
    if "NA" in marks and not known and _are_short_codes(set(texts) - marks):
        marks.remove("NA")
    if declared_keys := {spelling_key(mark) for mark in declared if len(mark) > 2}:
        marks |= {text for text in texts if spelling_key(text) in declared_keys} - set(known)
    marks |= declared.intersection(texts)
    spelling = _merge_spellings(cells, texts, marks, known)
    levels = known + sorted(set(spelling.values()).difference(known), key=digits_first)
    notes = _merge_notes(spelling)
    kind = plan.kind if plan else "category"
    if (plan is None or (kind == "ordered" and not known)) and (order := find_order(levels)):
        kind, levels = "ordered", order.levels
        if order.non_answers:
            notes.append(f"{listed(order.non_answers)} has no place in the order and is missing")
            marks |= {text for text, label in spelling.items() if label in order.non_answers}
            declared |= set(order.non_answers)
    places = {label: place for place, label in enumerate(levels)}
    by_level = [-1 if text in marks else places[spelling[text]] for text in texts]
    codes = cells.spread(np.array(by_level, dtype=np.int8 if len(levels) < 127 else np.int32))
    reading = ColumnReading(kind, levels, sorted(marks - {""}), notes, sorted(declared))
    return TypedColumn(categorical(codes, levels, ordered=kind == "ordered"), reading)


def categorical(codes: np.ndarray, levels: Sequence[str], ordered: bool = False) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, dtype=_dtype(tuple(levels), ordered), validate=False)


@lru_cache(maxsize=1024)
def _dtype(levels: tuple[str, ...], ordered: bool) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(levels, dtype=str), ordered)


def _are_short_codes(labels: Collection[str]) -> bool:
    """Whether NA is North America or Namibia here, and not a gap among YES/NO or genotypes."""
    return (
        all(re.fullmatch("[A-Z]{2,5}", label) for label in labels)
        and sum(len(label) == 2 for label in labels) >= max(1, len(labels) / 2)
        and not set(labels) <= {"NO", "YES", "SI", "JA", "NEIN", "OK", "ON", "OFF"}
        and not set("".join(labels)) <= set("ACGTBDI")
    )


def _merge_spellings(
    cells: DistinctCells, texts: Sequence[str], marks: Collection[str], known: Sequence[str]
) -> dict[str, str]:
    """Each text's level: the known spelling of it, or else the commonest."""
    groups: dict[str, list[str]] = defaultdict(list)
    for text in dict.fromkeys([*known, *texts]):
        if text not in marks:
            groups[spelling_key(text)].append(text)
    spelling = {text: text for group in groups.values() for text in group}
    if len(groups) == len(spelling):
        return spelling
    counts = Counter[str]()
    for text, count in zip(texts, cells.counts(), strict=True):
        counts[text] += count
    settled = set(known)
    for key, group in groups.items():
        if len(group) > 1 and not _case_matters(key, groups):
            best = max(group, key=lambda s: (s in settled, counts[s], _plainness(s), s))
            spelling.update({text: best for text in group if text not in settled})
    return spelling


def _plainness(text: str) -> tuple[bool, bool, int]:
    """Among equally common spellings, "Yes" reads best."""
    return text.isascii(), text.istitle(), -len(text)


def _case_matters(key: str, keys: Collection[str]) -> bool:
    """AA, Aa and aa are genotypes, and A and a alleles; Y and y are both yes."""
    if len(key) == 1 and key.isalpha():
        return not any(set(keys) <= initials for initials in _INITIALS)
    return bool(_GENOTYPE.fullmatch(key))


def _merge_notes(spelling: Mapping[str, str]) -> list[str]:
    merged: dict[str, list[str]] = defaultdict(list)
    for text, level in spelling.items():
        if text != level:
            merged[level].append(text)
    notes = [f"{listed(texts, 3)} read as {listed([level])}" for level, texts in merged.items()]
    return notes if len(notes) <= 5 else [*notes[:4], f"{len(notes) - 4:,} more spellings merged"]
