"""The blocks and their two products on a GPU. Importing these needs PyTorch and Triton."""

import triton
import triton.language as tl

# False in Triton's interpreter, which runs kernels on the CPU and cannot run inline assembly.
COMPILED = tl.constexpr(not triton.knobs.runtime.interpret)
# For every launch: Triton warns that its default for fused multiply-adds is changing.
OPTIONS = {"enable_fp_fusion": True}


# `triton.cdiv` and `triton.next_power_of_2` take microseconds, during which the GPU would idle.
def tiles(length: int, size: int) -> int:
    """How many tiles of `size` cover `length`."""
    return -(-length // size)


def power_of_two(least: int) -> int:
    """The smallest power of two that is at least `least`."""
    return 1 << (least - 1).bit_length()
