"""These tests run on a GPU if there is one, and otherwise in Triton's interpreter."""

import importlib
import os

import numpy as np
import pytest

from sfumato.engines import devices


@pytest.fixture(scope="session")
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # read when Triton and the kernels are imported
    pytest.importorskip("triton")
    importlib.import_module("sfumato.families.cuda")  # registers the device's membership step
    return torch


@pytest.fixture
def gpu(torch, monkeypatch):
    """The device that `device="cuda"` stands for."""
    if torch.cuda.is_available():
        yield devices.find_device("cuda")
        return

    def refuse(*_, **__):
        raise TypeError("NumPy cannot read a tensor that is on a GPU.")

    monkeypatch.setattr(torch.Tensor, "__array__", refuse)
    monkeypatch.setattr(devices, "find_device", lambda name: torch.device("cpu"))
    monkeypatch.setattr("sfumato.engines.cuda.free_bytes", lambda device: 2**32)
    monkeypatch.setattr("sfumato.blocks.cuda.codes._TILE_ROWS", 128)  # small tables span several
    with np.errstate(divide="ignore"):  # the interpreter takes log2(0) in NumPy
        yield torch.device("cpu")


@pytest.fixture
def small_gpu(gpu, monkeypatch):
    """A GPU with a given number of free bytes, whose passes need next to no working memory."""

    def shrink(n_bytes):
        monkeypatch.setattr("sfumato.engines.cuda.free_bytes", lambda device: n_bytes)
        monkeypatch.setattr("sfumato.engines.cuda._WORKING_BYTES", 0)
        monkeypatch.setattr("sfumato.engines.cuda._CHUNK_SHARE", 1 / 2)

    return shrink
