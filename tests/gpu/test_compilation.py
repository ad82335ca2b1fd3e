"""Every kernel compiles for real GPUs. The interpreter runs other branches, and checks no types."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

# The shared memory that one block can have, in kB, by compute capability.
SHARED_MEMORY = {80: 163, 90: 227}
KERNELS = {
    "_gather",
    "_find_digits",
    "_cut_limbs",
    "_multiply",
    "_memberships_kernel",
    "_fused_kernel",
}


def compile_instead_of_launching(capability):
    """Make each launch compile its kernel. Returns what fills with each one's shared memory."""
    import triton
    from triton.backends.compiler import GPUTarget

    target, shared, run = GPUTarget("cuda", capability, 32), {}, triton.JITFunction.run
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )

    def compile_only(kernel, *arguments, warmup, **options):
        compiled, name = run(kernel, *arguments, warmup=True, **options), kernel.fn.__name__
        assert compiled.asm["cubin"]
        shared[name] = max(shared.get(name, 0), compiled.metadata.shared)

    triton.JITFunction.run = compile_only
    return shared


def launch_every_kernel():
    import torch

    from sfumato.blocks.euclidean import Euclidean
    from sfumato.blocks.matrix import Matrix
    from sfumato.blocks.operand import Operand
    from sfumato.columns.options import ColumnOptions
    from sfumato.columns.pipeline import learn
    from sfumato.families.cuda import fused_statistics, fuzzy_memberships
    from sfumato.families.fuzzy import Fuzzy
    from tests.gpu.test_products import TABLES, on_gpu

    rng, device = np.random.default_rng(0), torch.device("cpu")
    for kind in "levels", "whole numbers", "sparse", "many levels":
        matrix = learn(TABLES[kind](rng), ColumnOptions(scale=None))[1]
        rows, width = on_gpu(matrix, device), matrix.width
        rows.sums(rows.dot(Operand(np.ones((3, width)), np.ones(width))))
    for dtype in torch.float32, torch.float64:
        fuzzy_memberships(torch.ones(1, 10, 100, dtype=dtype), 2.0)
        fuzzy_memberships(torch.ones(1, 10, 100, dtype=dtype), 2.0, raised=True, noise=1.0)
    points = rng.normal(size=(100, 32)).astype(np.float32)
    family = Fuzzy(Euclidean.plain(32), m=2.0).with_prototypes(points[None, :10])
    fused_statistics(on_gpu(Matrix.of(points), device).loaded(), family)


@pytest.mark.slow
@pytest.mark.parametrize("capability", SHARED_MEMORY)
def test_every_kernel_compiles_and_fits_in_shared_memory(capability, torch):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.gpu.test_compilation", str(capability)]
    root = Path(__file__).parents[2]
    ran = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    shared = json.loads(ran.stdout)
    assert set(shared) == KERNELS
    assert max(shared.values()) <= 1024 * SHARED_MEMORY[capability]


if __name__ == "__main__":
    shared_memory = compile_instead_of_launching(int(sys.argv[1]))
    launch_every_kernel()
    print(json.dumps(shared_memory))
