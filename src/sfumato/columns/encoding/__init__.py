"""From cells to the blocks that the kernels multiply, and back."""
