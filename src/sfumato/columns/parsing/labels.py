"""Columns of labels: which cells are missing, and which spellings are one level."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from sfumato.columns.codebook import Entry, Kind
from sfumato.columns.lexicon import synonyms, words
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import DistinctCells, Hints, ParsedColumn
from sfumato.columns.parsing.marks import MISSING_MARKS, Phrases, digits_first, spelling_key, tidy

_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+")
_COMMON_ANSWER = Phrases("yes_no.yes", "yes_no.no", "yes_no.poles", "yes_no.other")


def parse_labels(cells: DistinctCells, hints: Hints) -> ParsedColumn:
    """The cells as a Categorical. Levels that are known come first, and then any others."""
    known, declared = list(hints.levels), hints.missing
    texts = [tidy(level) for level in cells.levels.to_pylist()]
    marks = {text for text in texts if text in MISSING_MARKS and text not in known}
    if not known:
        marks -= {x for x in marks & {"NA", "NAN"} if _are_short_codes(set(texts) - marks, len(x))}
    if declared_keys := {spelling_key(mark) for mark in declared if len(mark) > 2}:
        marks |= {text for text in texts if spelling_key(text) in declared_keys} - set(known)
    marks |= declared.intersection(texts)
    spelling = _merge_spellings(cells, texts, marks, known)
    levels = known + sorted(set(spelling.values()).difference(known), key=digits_first)
    places = {label: place for place, label in enumerate(levels)}
    by_level = [-1 if text in marks else places[spelling[text]] for text in texts]
    codes = cells.spread(np.array(by_level, dtype=np.int8 if len(levels) < 127 else np.int32))
    kind = hints.kind or Kind.CATEGORY
    entry = Entry(
        kind, levels, from_text=True, marks_found=sorted(marks - {""}), notes=_merge_notes(spelling)
    )
    return ParsedColumn(categorical(codes, levels, ordered=kind == Kind.ORDERED), entry)


def categorical(codes: np.ndarray, levels: Sequence[str], ordered: bool = False) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, dtype=_dtype(tuple(levels), ordered), validate=False)


@lru_cache(maxsize=1024)
def _dtype(levels: tuple[str, ...], ordered: bool) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(levels, dtype=str), ordered)


def _are_short_codes(labels: Collection[str], length: int) -> bool:
    """Whether NA is Namibia or NAN an airport here, and not missing among YES/NO or genotypes."""
    return (
        all(re.fullmatch("[A-Z]{2,5}", label) for label in labels)
        and sum(len(label) == length for label in labels) >= max(1, len(labels) / 2)
        and not all(map(_COMMON_ANSWER.fullmatch, labels))
        and not set("".join(labels)) <= set("ACGTBDI")
    )


def _merge_spellings(
    cells: DistinctCells, texts: Sequence[str], marks: Collection[str], known: Sequence[str]
) -> dict[str, str]:
    """The level for each text: its spelling among the known levels, or else the commonest one."""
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
    are_known = set(known)
    for key, group in groups.items():
        if len(group) > 1 and not _case_matters(key, groups):
            best = max(group, key=lambda s: (s in are_known, counts[s], _plainness(s), s))
            spelling.update({text: best for text in group if text not in are_known})
    return spelling


def _plainness(text: str) -> tuple[bool, bool, int]:
    """Among equally common spellings, "Yes" reads best."""
    return text.isascii(), text.istitle(), -len(text)


def _case_matters(key: str, spellings: Mapping[str, Sequence[str]]) -> bool:
    """AA, Aa and aa are genotypes, A and a alleles, DCe and dce haplotypes; Y and y are yes."""
    if len(key) == 1 and key.isalpha():
        return not any(spellings.keys() <= {*synonyms(pair)} for pair in words("yes_no.initials"))
    if _GENOTYPE.fullmatch(key):
        return True
    # Words differ in their letters. Haplotypes all have the same few, and differ in case.
    loci = set(key)
    has_every_locus = key.isalpha() and len(key) <= 6 and loci >= set("".join(spellings))
    if not has_every_locus or _COMMON_ANSWER.fullmatch(key):
        return False
    texts = [text for group in spellings.values() for text in group]
    return any(not (text.islower() or text.isupper() or text.istitle()) for text in texts)


def _merge_notes(spelling: Mapping[str, str]) -> list[Note]:
    merged: dict[str, list[str]] = defaultdict(list)
    for text, level in spelling.items():
        if text != level:
            merged[level].append(text)
    notes = [Note.quoting("{0} read as {1}", texts, [level]) for level, texts in merged.items()]
    if len(notes) <= 5:
        return notes
    return [*notes[:4], Note(f"{len(notes) - 4:,} more spellings merged")]
