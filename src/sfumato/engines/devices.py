"""Which card a `device` parameter means. This module loads without PyTorch."""

from importlib import import_module
from typing import Any


def find_device(name: str) -> Any:
    """The `torch.device` for "cuda" or "cuda:N". A ValueError says what is lacking."""
    try:
        torch = import_module("torch")
        import_module("triton")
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
    return torch.device(name)
