"""The blocks and their two products on a GPU. Importing these needs PyTorch and Triton."""

import triton
import triton.language as tl

# False in Triton's interpreter, which runs kernels on the CPU and knows no assembly.
COMPILED = tl.constexpr(not triton.knobs.runtime.interpret)
# For every launch: Triton warns that its default for fused multiply-adds is changing.
OPTIONS = {"enable_fp_fusion": True}


# Triton's own versions of these take microseconds, during which the card would wait.
def tiles(length: int, size: int) -> int:
    """How many tiles of `size` cover `length`."""
    return -(-length // size)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
