"""Which of a question's numeric codes stand for no answer, judged by the numbers alone."""

import re
from collections.abc import Collection
from itertools import pairwise

# The codes that surveys use for no answer, such as -1, 8, 77, 98 and 999.
_CONVENTIONAL_CODE = re.compile(r"(-\d+|[6-9]|([5-9])\2+|[89]+\d)(\.0)?")


def codes_off_scale(
    labelled: Collection[float], values: Collection[float] = (), points: Collection[float] = ()
) -> set[float]:
    """The `labelled` codes, such as 88 beside 1 to 10, that lie beyond the run of the others.

    `values` may add codes without a label to the run. `points` are known to be on the scale.
    """
    suspects = {code for code in labelled if _CONVENTIONAL_CODE.fullmatch(str(code))} - {*points}
    if not suspects or not (run := sorted({*values, *labelled} - suspects)):
        return set()
    low, high = run[0], run[-1]
    anchors = [code for code in run if code in labelled]
    steps = {upper - lower for lower, upper in pairwise(anchors)}
    step = min(steps) if steps and anchors == run else 1
    # A small code may be the far end of a rating, or a quantity, as in 0, 1, 3 and 7 days a week.
    may_be_a_point = (low in labelled and high not in labelled) or len(steps) > 1
    for code in sorted(suspects):
        if high < code and (code <= high + step or (code < 10 and may_be_a_point)):
            high = code
    if -high - 1 not in labelled and all(-code in labelled for code in [*anchors, high]):
        low = min(low, -high)  # a scale such as -3 to 3
    return {code for code in suspects if not low <= code <= high}
