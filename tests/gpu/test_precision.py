"""TF32 is off during a pass, and the program's own settings are the same afterwards."""

from contextlib import ExitStack
from itertools import product

import numpy as np
import pytest

import sfumato


@pytest.fixture
def levels(torch):
    """Where TF32 can be set, from the widest setting to the narrowest."""
    levels = torch.backends, torch.backends.cudnn, torch.backends.cuda.matmul
    yield levels
    torch.set_float32_matmul_precision("highest")
    for level in *levels, torch.backends.mkldnn.matmul:
        level.fp32_precision = "none"


def responses(levels):
    """What each level reports, now and as the wider ones change: that shows which are pinned."""
    seen = [[level.fp32_precision for level in levels]]
    for wider, value in product(levels[:2], ["ieee", "tf32"]):
        wider.fp32_precision = value
        seen.append([level.fp32_precision for level in levels])
    return seen


def set_all(levels, values):
    for level, value in zip(levels, values, strict=True):
        level.fp32_precision = value


def test_every_setting_is_left_as_it_was(gpu, levels):
    from sfumato.engines.cuda import working_on

    for values in product(["none", "ieee", "tf32"], repeat=3):
        set_all(levels, values)
        expected = responses(levels)
        set_all(levels, values)
        with pytest.raises(ZeroDivisionError), working_on(gpu):
            assert levels[-1].fp32_precision != "tf32"
            raise ZeroDivisionError
        assert responses(levels) == expected, values


def test_after_a_fit_products_still_follow_the_widest_setting(torch, gpu, levels):
    torch.backends.fp32_precision = "tf32"
    sfumato.FCM(device="cuda", n_init=1, random_state=0).fit(np.arange(20.0).reshape(10, 2))
    torch.backends.fp32_precision = "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"


def test_the_older_switch_is_left_as_it_was(torch, gpu, levels):
    from sfumato.engines.cuda import working_on

    torch.set_float32_matmul_precision("high")
    with working_on(gpu):
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert torch.get_float32_matmul_precision() == "high"
    assert torch.backends.cuda.matmul.allow_tf32


def test_tf32_stays_off_until_the_last_of_two_overlapping_passes_ends(torch, gpu, levels):
    from sfumato.engines.cuda import working_on

    matmul = torch.backends.cuda.matmul
    matmul.fp32_precision = "tf32"
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(working_on(gpu))
        second.enter_context(working_on(gpu))
        first.close()
        assert matmul.fp32_precision == "ieee"
    assert matmul.fp32_precision == "tf32"
