"""Asking for CUDA where there is none."""

import sys

import numpy as np
import pytest

import sfumato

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


@pytest.mark.parametrize("name", ["cuda:1", "cuda:first"])
def test_an_unknown_card_is_refused(torch, monkeypatch, name):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(ValueError, match=r"no card of this machine\. Use cuda:0"):
        sfumato.FCM(device=name).fit(TABLE)


@pytest.mark.parametrize("kernel", ["precomputed", lambda left, right: left @ right.T])
def test_kernels_that_need_the_host_say_so(kernel):
    with pytest.raises(ValueError, match="runs on the CPU only"):
        sfumato.KernelFCM(kernel=kernel, device="cuda").fit(TABLE @ TABLE.T)
