"""Labels that form a scale, their order, and the non-answers beside them."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from sfumato.columns.codebook import Codebook, Entry, Kind
from sfumato.columns.evidence import Evidence
from sfumato.columns.notes import Change, Note
from sfumato.columns.parsing.bands import in_one_unit, parse_band
from sfumato.columns.parsing.codes import codes_off_scale
from sfumato.columns.parsing.marks import (
    DASHES,
    MISSING_AMONG_NUMBERS,
    NEVER_ASKED,
    NOT_APPLICABLE,
    STATA_MARKS,
    UNANSWERED,
    Phrases,
    is_non_answer,
    split_code,
)
from sfumato.columns.parsing.phrases import tokens_of
from sfumato.columns.parsing.ranks import has_scale_word, ranks_by_wording
from sfumato.wording import listed, spelled

_MAX_LABELS = 100
_MAX_POINTS = 11  # of a scale in words or codes; bands may be more
_MIN_BATTERY = 3  # columns

_DIGITS = re.compile(r"\d+|\d\d?(,\d\d?)+")  # a code, or a list of them
_MISSING_CODE = re.compile(r"-?9+[789]|-77|-88")
_OTHER = Phrases("question_wording.vague_options")
_YES_OR_NO = Phrases("yes_no.yes", "yes_no.no", "yes_no.poles")


class Scale(NamedTuple):
    order: tuple[str, ...] | None  # None unless every answer has one sure place
    non_answers: tuple[str, ...]  # such as "Don't know" beside a scale; they are missing


def order_scales(evidence: Evidence) -> Codebook:
    """Rule: labels that form a scale get its order, and "Don't know" beside it is missing."""
    may_be_scales = evidence.undecided & evidence.have_labels & (not evidence.all_nominal)
    originals = dict(evidence.labels(may_be_scales, most=_MAX_LABELS))
    texts = {column: tuple(sorted(map(str, labels))) for column, labels in originals.items()}
    scales = _find_scales(Counter(texts.values()))
    counts = evidence.count_values([c for c in texts if scales[texts[c]].non_answers])
    entries = {}
    for column, labels in texts.items():
        entry, (order, non_answers) = evidence.entry(column), scales[labels]
        if non_answers and entry.keep_cells:
            continue
        doubts = () if order else _doubts(labels, non_answers)
        if not (order or non_answers or doubts):
            continue
        label_of = {str(label): label for label in originals[column]}
        if non_answers:
            n_cells = [counts[column].count_of(label_of[text]) for text in non_answers]
            entry = _with_non_answers(entry, [label_of[text] for text in non_answers], n_cells)
        if order:
            entry = entry._replace(kind=Kind.ORDERED, levels=[label_of[text] for text in order])
            if _rests_on_codes(order):
                note = f"ordered by its numbers; if it is no scale, use {spelled('categorical')}"
                entry = entry._replace(notes=[*entry.notes, Note(note)])
        entries[evidence.name(column)] = entry._replace(doubts=(*entry.doubts, *doubts))
    return evidence.codebook.with_entries(entries)


@lru_cache(maxsize=4096)
def _rests_on_codes(order: tuple[str, ...]) -> bool:
    """Whether every label has words, but only its number gives its place."""
    return all(split_code(label)[1] for label in order) and not _order_by_text(order)


def _with_non_answers(entry: Entry, labels: Sequence[str], n_cells: Sequence[int]) -> Entry:
    whats = [f"{listed([label])} is no answer and is missing" for label in labels]
    return entry._replace(
        levels=[level for level in entry.levels if level not in labels],
        recode={**entry.recode, **dict.fromkeys(labels)},
        marks_found=sorted([*entry.marks_found, *map(str, labels)]),
        changes=[*entry.changes, *map(Change, whats, n_cells)],
    )


def _find_scales(n_columns: Counter[tuple[str, ...]]) -> dict[tuple[str, ...], Scale]:
    """The scale of each set of labels in a table, given how many columns have that set.

    "No answer" or "-" may be an answer to some questions. But if it marks a skipped question
    beside a scale, it does so throughout the table.
    """
    scales = {labels: find_scale(labels, n >= _MIN_BATTERY) for labels, n in n_columns.items()}
    skips = {label for scale in scales.values() for label in scale.non_answers if _is_skip(label)}
    for labels, (order, non_answers) in scales.items():
        if not order and (found := skips.intersection(_possible_skips(labels))):
            scales[labels] = Scale(None, tuple(sorted({*non_answers, *found})))
    return scales


@lru_cache(maxsize=4096)
def find_scale(labels: tuple[str, ...], is_battery: bool = False) -> Scale:
    """The order and the non-answers that one column's labels show."""
    if not 2 <= len(labels) <= _MAX_LABELS:
        return Scale(None, ())
    answers = _answers(labels)
    others = [label for label in labels if label not in answers]
    # "Not sure" is a point of the scale beside "Very sure", and so is 99 beside "80-98".
    choices = dict.fromkeys([labels, *((*answers, label) for label in others), answers])
    orders = (_order_by_text(choice) for choice in choices if len(choice) >= 3 or choice == labels)
    order = next(filter(None, orders), None) or _order_by_codes(answers, labels, is_battery)
    if order:
        return Scale(tuple(order), tuple(label for label in labels if label not in order))
    return Scale(None, _missing_among_categories(labels, answers))


def order_scale(labels: Sequence[str]) -> list[str] | None:
    """The labels from low to high, if all of them are points of a scale."""
    order, non_answers = find_scale(tuple(labels))
    return list(order) if order and not non_answers else None


@lru_cache(maxsize=4096)
def _answers(labels: tuple[str, ...]) -> tuple[str, ...]:
    """The labels without those that would be missing beside a scale."""
    answers = [
        label
        for label in labels
        if label.strip() not in MISSING_AMONG_NUMBERS
        and not _MISSING_CODE.fullmatch(label.strip())
        and not is_non_answer(label, beside_scale=True)
    ]
    if not (codes := _codes(answers)):
        return tuple(answers)
    labelled = [code for code, label in codes.items() if split_code(label)[1] or code > _MAX_POINTS]
    # Only the labels that occur are known, so a last 6 or 7 may follow a point that nobody chose.
    points = {6, 7} & {max(codes)}
    off_scale = codes_off_scale(labelled, codes, points)
    return tuple(label for label in answers if split_code(label)[0] not in off_scale)


def _codes(labels: Sequence[str]) -> dict[int, str]:
    """The labels by ascending code, if each has a code and no two share one."""
    by_code: dict[int, str] = {}
    for label in labels:
        if (code := split_code(label)[0]) is None or code in by_code:
            return {}
        by_code[code] = label
    return dict(sorted(by_code.items()))


def _order_by_text(labels: Sequence[str]) -> list[str] | None:
    """The order that bands or the lexicon's words give, with or without the labels' codes."""
    ranks = _ranks(labels)
    if ranks is None and _codes(labels):
        ranks = _ranks([split_code(label)[1] for label in labels])
    return None if ranks is None else [x for _, x in sorted(zip(ranks, labels, strict=True))]


def _ranks(texts: Sequence[str]) -> Sequence[float] | None:
    by_wording = 3 <= len(texts) <= _MAX_POINTS and ranks_by_wording(texts)
    return _ranks_of_bands(texts) or by_wording or None


def _ranks_of_bands(texts: Sequence[str]) -> list[int] | None:
    """Bands form a scale if their units are comparable and they do not overlap."""
    bands = [band for band in takewhile(bool, map(parse_band, texts)) if band]
    if len(bands) < len(texts) or all(map(_DIGITS.fullmatch, texts)):
        return None
    if (converted := in_one_unit(bands)) is None:
        return None
    ascending = sorted(converted)
    are_apart = all(a.high <= b.low and a[:2] != b[:2] for a, b in pairwise(ascending))
    are_valid = all(band.low <= band.high for band in ascending)
    return list(map(ascending.index, converted)) if are_apart and are_valid else None


def _order_by_codes(
    answers: Sequence[str], labels: Sequence[str], is_battery: bool
) -> list[str] | None:
    """Numbered labels in any language, unless the numbers may only name regions or parties."""
    codes = _codes(answers)
    if len(codes) < 3 or not -_MAX_POINTS < min(codes) <= max(codes) <= _MAX_POINTS:
        return None
    texts = [split_code(label)[1] for label in codes.values()]
    if not any(texts):  # a rating, whose column is text only because some say "Don't know"
        is_padded = any(re.match(r"0\d", label) for label in answers)
        is_scale = not is_padded and not all(re.fullmatch(r"-?[\d.]+", label) for label in labels)
    elif not all(texts):
        is_scale = bool(texts[0] and texts[-1]) and sum(map(bool, texts)) <= 3
    else:
        is_scale = is_battery or _ends_repeat_words(texts) or _is_usual_run(codes, labels)
    return list(codes.values()) if is_scale else None


def _is_usual_run(codes: dict[int, str], labels: Sequence[str]) -> bool:
    """Most scales have 5 or 7 points, or a code for no answer.

    A list of names gives itself away by its alphabetical order, or by an "Other".
    """
    texts = [split_code(label)[1] for label in codes.values()]
    is_list = texts == sorted(texts) or any(map(_OTHER.fullmatch, labels))
    is_usual = len(codes) in (5, 7) or 3 < len(codes) < len(labels)
    return is_usual and max(codes) - min(codes) == len(codes) - 1 and not is_list


def _ends_repeat_words(texts: Sequence[str]) -> bool:
    """Scales reuse words in any language: "very", "agree" and "disagree". Lists of names don't."""
    pieces = [
        {word[at : at + 4] for word in tokens_of(text) for at in range(max(len(word) - 3, 1))}
        for text in texts
    ]
    n_labels = Counter(piece for of_label in pieces for piece in of_label)
    repeated = {piece for piece, n in n_labels.items() if n > 1}
    return bool(pieces[0] & repeated and pieces[-1] & repeated)


def _missing_among_categories(labels: Sequence[str], answers: Sequence[str]) -> tuple[str, ...]:
    """Among unordered labels "Don't know" is an answer, but "Not asked" is not."""
    if len(answers) < 2:  # beside one answer, the other label is its opposite
        return ()
    missing = {label for label in labels if label not in answers and NEVER_ASKED.fullmatch(label)}
    if is_yes_or_no := all(map(_YES_OR_NO.fullmatch, answers)):
        missing.update(filter(NOT_APPLICABLE.fullmatch, labels), filter(_is_skip, labels))
    if is_yes_or_no or all(map(_DIGITS.fullmatch, answers)):
        missing.update(STATA_MARKS.intersection(labels))
    return tuple(label for label in labels if label in missing)


def _is_skip(label: str) -> bool:
    return label.strip() in DASHES or UNANSWERED.fullmatch(label)


@lru_cache(maxsize=4096)
def _possible_skips(labels: tuple[str, ...]) -> list[str]:
    """Labels such as "No answer" or "-" beside two or more answers, unless one is like "+"."""
    if labels == _answers(labels):
        return []
    answers = [label for label in labels if not _is_skip(label)]
    are_words = len(answers) >= 2 and all(re.search(r"\w", label) for label in answers)
    return [label for label in labels if label not in answers] if are_words else []


@lru_cache(maxsize=4096)
def _doubts(labels: tuple[str, ...], non_answers: tuple[str, ...]) -> tuple[Note, ...]:
    """What speaks for a scale or a non-answer in an unordered column, but too weakly to act on."""
    declare_missing = f"If it is no answer, name it in {spelled('missing')}."
    kept = tuple(label for label in labels if label not in non_answers)
    if skips := _possible_skips(kept):
        return (Note.quoting(f"{{0}} is kept as an answer. {declare_missing}", skips),)
    answers = _answers(kept)
    if not 3 <= len(answers) <= _MAX_POINTS:
        return ()
    if _codes(answers) and all(split_code(label)[1] for label in answers):
        advice = f"If they are a scale, give their order in {spelled('ordinal')}."
        return (Note(f"The labels are numbered, but are read as unordered. {advice}"),)
    # If all labels but one are bands, so is the first or the second.
    may_be_scale = any(map(has_scale_word, answers)) or any(map(parse_band, answers[:2]))
    if len(answers) == 3 or not may_be_scale:
        return ()
    for label in answers:
        if _order_by_text([other for other in answers if other != label]):
            doubt = f"The labels would be a scale but for {{0}}. {declare_missing}"
            merge = f"If it is a slip, give it the right label in {spelled('codebook')}."
            return (Note.quoting(f"{doubt} {merge}", [label]),)
    return ()
