"""Compiled parsing of short decimals, for long columns of measurements."""

import numpy as np

from sfumato.engines.jit import kernel

_MINUS, _POINT, _ZERO = b"-.0"
# Up to 15 digits and their power of ten are exact floats, so one division rounds correctly.
_MAX_DIGITS = 15
_POWERS = np.array([float(10**power) for power in range(_MAX_DIGITS + 1)])


@kernel
def parse_short_decimals(text: np.ndarray, bounds: np.ndarray, values: np.ndarray) -> bool:
    """Fill `values` from cells such as -12.5, with NaN for a blank; False at any other cell."""
    for row in range(len(values)):
        begin, end = int(bounds[row]), int(bounds[row + 1])
        if begin == end:
            values[row] = np.nan
            continue
        is_negative = text[begin] == _MINUS
        number, n_digits, point = 0, 0, end - 1
        for position in range(begin + is_negative, end):
            byte = text[np.uint64(position)]
            if _ZERO <= byte <= _ZERO + 9:
                number, n_digits = 10 * number + (byte - _ZERO), n_digits + 1
            elif byte == _POINT and n_digits == position - begin - is_negative:
                point = position
            else:
                return False
        if not 0 < n_digits <= _MAX_DIGITS:
            return False
        values[row] = (-number if is_negative else number) / _POWERS[end - 1 - point]
    return True
