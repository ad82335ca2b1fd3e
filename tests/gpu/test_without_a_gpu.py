"""Asking for CUDA where there is none."""

import sys
from unittest.mock import Mock, PropertyMock

import numpy as np
import pytest

import sfumato
from sfumato.engines.devices import find_device

TABLE = np.random.default_rng(0).normal(size=(20, 2))


def test_without_pytorch_the_error_names_the_extra(monkeypatch):
    fitted = sfumato.FCM().fit(TABLE).set_params(device="cuda")
    monkeypatch.setitem(sys.modules, "torch", None)
    for call in fitted.predict, sfumato.WeightedKernelFCM(device="cuda").fit:
        with pytest.raises(ValueError, match=r"needs PyTorch and Triton.*sfumato\[gpu\]"):
            call(TABLE)


def test_without_a_gpu_there_is_no_fallback(torch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
        sfumato.FCM(device="cuda").fit(TABLE)


@pytest.fixture
def driver(torch, monkeypatch):
    """Triton's driver, on a mock machine with a new GPU and an old one."""
    names, capabilities = ["A100", "Tesla T4"], [(8, 0), (7, 5)]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda gpu: names[gpu.index])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[gpu.index])
    active = PropertyMock(return_value=Mock())
    monkeypatch.setattr(type(sys.modules["triton"].runtime.driver), "active", active)
    return active


@pytest.mark.parametrize("name", ["cuda:2", "cuda:first"])
def test_an_unknown_gpu_is_refused(driver, name):
    with pytest.raises(ValueError, match=r"not a GPU of this machine\. Use cuda:0 or cuda:1"):
        sfumato.FCM(device=name).fit(TABLE)


def test_only_a_gpu_that_is_too_old_is_refused(driver):
    assert str(find_device("cuda")) == "cuda:0"
    with pytest.raises(ValueError, match=r"Tesla T4, of compute capability 7\.5.*8\.0 or later"):
        sfumato.FCM(device="cuda:1").fit(TABLE)


@pytest.mark.parametrize(
    "error", [RuntimeError("Failed to find C compiler."), FileNotFoundError("no-such-cc")]
)
def test_without_a_compiler_the_error_says_what_to_install(driver, error):
    driver.side_effect = error
    with pytest.raises(ValueError, match=f"needs a C compiler.*{error}.*Install gcc"):
        sfumato.FCM(device="cuda").fit(TABLE)


@pytest.mark.parametrize("kernel", ["precomputed", lambda left, right: left @ right.T])
def test_kernels_that_need_the_host_say_so(kernel):
    with pytest.raises(ValueError, match="runs on the CPU only"):
        sfumato.KernelFCM(kernel=kernel, device="cuda").fit(TABLE @ TABLE.T)
