"""`random_state=None` follows NumPy's global seed, as it does in scikit-learn."""

# ruff: noqa: NPY002

import numpy as np
import pytest

import sfumato
from sfumato.datasets import make_bits

POINTS = np.random.default_rng(0).random((60, 3))
UNSEEDED = {
    "default method": lambda: sfumato.WeightedKernelFCM(5).fit(POINTS).search_history_,
    "FCM": lambda: sfumato.FCM(5, n_init=1).fit(POINTS).membership_,
    "ReliefF": lambda: (
        sfumato.ReliefF(n_samples=9).fit(POINTS, POINTS[:, 0] > 0.5).feature_importances_
    ),
    "synthetic data": lambda: make_bits(random_state=None)[0],
}


@pytest.mark.parametrize("name", UNSEEDED)
def test_the_global_seed_settles_what_has_no_seed(name, request):
    state = np.random.get_state()
    request.addfinalizer(lambda: np.random.set_state(state))
    np.random.seed(1)
    first, following = UNSEEDED[name](), UNSEEDED[name]()
    np.random.seed(1)
    assert np.array_equal(UNSEEDED[name](), first)
    assert not np.array_equal(following, first)
