"""The GPU that a `device` parameter names. This module can be imported without PyTorch."""

from importlib import import_module
from typing import Any

_MIN_CAPABILITY = 8, 0  # the kernels multiply 8-bit integers and TF32 on the tensor cores


def find_device(name: str) -> Any:
    """The `torch.device` for "cuda" or "cuda:N". Raises ValueError if it cannot be used."""
    try:
        torch = import_module("torch")
        triton = import_module("triton")
    except ImportError as error:
        raise ValueError(
            f"device={name!r} needs PyTorch and Triton, which did not load ({error}). "
            'Install "sfumato[gpu]", or use device="cpu".'
        ) from error
    if not torch.cuda.is_available():
        raise ValueError(
            f"device={name!r} needs an NVIDIA GPU, but PyTorch {torch.__version__} finds none. "
            'Check the driver and that PyTorch is a CUDA build, or use device="cpu".'
        )
    names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    name = names[torch.cuda.current_device()] if name == "cuda" else name
    if name not in names:
        raise ValueError(f"device={name!r} is not a GPU of this machine. Use {' or '.join(names)}.")
    device = torch.device(name)
    _check_capability(torch, device)
    _check_compiler(triton, device)
    return device


def _check_capability(torch: Any, device: Any) -> None:
    capability = torch.cuda.get_device_capability(device)
    if capability < _MIN_CAPABILITY:
        has, needs = ("{}.{}".format(*version) for version in (capability, _MIN_CAPABILITY))
        raise ValueError(
            f"device='{device}' is a {torch.cuda.get_device_name(device)}, of compute capability "
            f'{has}. The kernels need {needs} or later. Use a newer GPU, or device="cpu".'
        )


def _check_compiler(triton: Any, device: Any) -> None:
    """Raise if Triton cannot build the C extension that its driver needs on first use."""
    try:
        triton.runtime.driver.active.get_current_device()
    except Exception as error:  # its type depends on which tool or file is lacking
        raise ValueError(
            f"device='{device}' needs a C compiler and Python's header files, with which Triton "
            f"builds its driver. That failed ({error}). Install gcc and the headers (python3-dev "
            'on Debian and Ubuntu), name a compiler in the variable CC, or use device="cpu".'
        ) from error
