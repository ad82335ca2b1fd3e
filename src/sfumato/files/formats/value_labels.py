"""What a variable's value labels show in any language: its scale, and its codes for no answer."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

from sfumato.columns.parsing.marks import is_non_answer

Labels = Mapping[Any, str]  # by code, which is a number or a string

# The codes that surveys use for no answer, such as -1, 8, 77, 98 and 999.
_CONVENTIONAL_CODE = re.compile(r"-\d+|[6-9]|([5-9])\1+|[89]+\d")
_LEADING_CODE = re.compile(r"\(?(-?\d+)(?:[-.:=)]+ *|$)")  # as in "88.- No sabe"


def code_text(code: Any) -> str:
    return str(int(code) if isinstance(code, float) and code.is_integer() else code)


def code_and_label(code: Any, labels: Labels) -> str:
    return f"{code_text(code)} ({labels[code]})" if code in labels else code_text(code)


def level_names(codes: Sequence[Any], labels: Labels, known: Collection[str] = ()) -> list[str]:
    """Each code's label. Codes that share one stay apart, unless it is a `known` level."""
    shared = {label for label, n in Counter(labels.values()).items() if n > 1} - set(known)
    return [
        code_and_label(code, labels)
        if labels.get(code) in shared
        else labels.get(code) or code_text(code)
        for code in codes
    ]


def non_answer_codes(values: Collection[Any], labels: Labels) -> list[Any]:
    """The labelled codes that are no point of the scale that the other codes and `values` form.

    Such a code stands apart from the others, or its label says that there is no answer. Between
    two labelled points, "Not sure" is a point too.
    """
    worded = {code for code, label in labels.items() if _words(code, label)}
    refusals = {code for code in worded if is_non_answer(labels[code])}
    if any(isinstance(code, str) for code in labels):
        return sorted(refusals)
    refusals |= _codes_apart(values, labels)
    answers = labels.keys() - refusals
    return sorted(code for code in refusals if not {code - 1, code + 1} <= answers)


def is_anchored_rating(codes: Sequence[Any], labels: Labels) -> bool:
    """Whether consecutive codes have words at both ends, and at most at one point between."""
    if len(codes) < 4 or isinstance(codes[0], str) or codes[-1] - codes[0] != len(codes) - 1:
        return False
    words = [_words(code, labels.get(code, "")) for code in codes]
    n_between = sum(map(bool, words[1:-1]))
    return bool(words[0] and words[-1]) and n_between <= (len(codes) > 4)


def _words(code: Any, label: str) -> str:
    """The label without a leading copy of its code; "" if that has no letters."""
    if (leading := _LEADING_CODE.match(label)) and leading[1] == code_text(code):
        label = label[leading.end() :]
    return label if any(map(str.isalpha, label)) else ""


def _codes_apart(values: Collection[float], labels: Labels) -> set[float]:
    """The conventional codes for no answer that lie beyond the run of the other codes."""
    suspects = {
        code
        for code, label in labels.items()
        if _CONVENTIONAL_CODE.fullmatch(code_text(code))
        and (words := _words(code, label))
        and not any(map(str.isdigit, words))  # "97 or older" is a quantity
    }
    if not suspects or not (run := sorted({*values, *labels} - suspects)):
        return set()
    low, high = run[0], run[-1]
    points = [code for code in run if code in labels]
    steps = {upper - lower for lower, upper in pairwise(points)}
    step = min(steps) if steps and points == run else 1
    # A small code may be the far end of a rating, or a quantity, as in 0, 1, 3 and 7 days a week.
    may_be_a_point = (low in labels and high not in labels) or len(steps) > 1
    for code in sorted(suspects):
        if high < code and (code <= high + step or (code < 10 and may_be_a_point)):
            high = code
    if -high in labels and -high - 1 not in labels and all(-code in labels for code in points):
        low = min(low, -high)  # a scale such as -3 to 3
    return {code for code in suspects if not low <= code <= high}
