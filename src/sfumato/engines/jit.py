"""The Numba options with which every kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import extending, njit

from sfumato.arrays import Array

# Callers leave out the first parameter of an intrinsic, which its declared type would not allow.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

_SMALL = 2**16  # cells, which take less time to convert than a call takes to prepare
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # Full fastmath would assume that no cell is NaN.
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a serial kernel that releases the GIL, cached on disk where that is possible."""
    try:
        return njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # neither the package nor the home folder can be written
        return njit(**_OPTIONS, **options)(function)


def in_common_form(values: Array) -> Array:
    """A small array as float64 in C order, since a kernel is compiled for each type and layout."""
    return np.require(values, np.float64, ["C", "W"]) if values.size <= _SMALL else values


def tight_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel that allocates nothing, without reference counting for its slices."""
    return kernel(function, _nrt=False)
