"""Which card a `device` parameter means. This module loads without PyTorch."""

from importlib import import_module
from typing import Any

_LEAST_CAPABILITY = 8, 0  # the kernels multiply 8-bit integers and TF32 on the tensor cores


def find_device(name: str) -> Any:
    """The `torch.device` for "cuda" or "cuda:N". A ValueError says what is lacking."""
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
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    name = cards[torch.cuda.current_device()] if name == "cuda" else name
    if name not in cards:
        raise ValueError(f"device={name!r} is no card of this machine. Use {' or '.join(cards)}.")
    card = torch.device(name)
    _check_capability(torch, card)
    _check_compiler(triton, card)
    return card


def _check_capability(torch: Any, card: Any) -> None:
    capability = torch.cuda.get_device_capability(card)
    if capability < _LEAST_CAPABILITY:
        has, needs = ("{}.{}".format(*version) for version in (capability, _LEAST_CAPABILITY))
        raise ValueError(
            f"device='{card}' is a {torch.cuda.get_device_name(card)}, of compute capability "
            f'{has}. The kernels need {needs} or later. Use a newer card, or device="cpu".'
        )


def _check_compiler(triton: Any, card: Any) -> None:
    """Triton builds a C extension when its driver is first used, unless that is in its cache."""
    try:
        triton.runtime.driver.active.get_current_device()
    except Exception as error:  # its type depends on which tool or file is lacking
        raise ValueError(
            f"device='{card}' needs a C compiler and Python's header files, with which Triton "
            f"builds its driver. That failed ({error}). Install gcc and the headers (python3-dev "
            'on Debian and Ubuntu), name a compiler in the variable CC, or use device="cpu".'
        ) from error
