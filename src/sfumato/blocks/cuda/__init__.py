"""The blocks and their two products on a GPU. Importing these needs PyTorch and Triton."""

import triton
import triton.language as tl

# False in Triton's interpreter, which runs kernels on the CPU and knows no assembly.
COMPILED = tl.constexpr(not triton.knobs.runtime.interpret)
