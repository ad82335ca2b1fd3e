"""What a variable's value labels show in any language: its scale, and its codes for no answer."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sfumato.columns.parsing.codes import codes_off_scale
from sfumato.columns.parsing.marks import is_non_answer

Labels = Mapping[Any, str]  # by code, which is a number or a string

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
    words = {code: _words(code, label) for code, label in labels.items()}
    refusals = {code for code in labels if words[code] and is_non_answer(labels[code])}
    if any(isinstance(code, str) for code in labels):
        return sorted(refusals)
    quantities = [code for code, text in words.items() if re.search(r"\d|^$", text)]  # "97 or more"
    refusals |= codes_off_scale(labels, values, quantities)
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
