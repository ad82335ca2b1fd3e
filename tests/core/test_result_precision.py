"""Memberships that were computed in float32 and are given as float64."""

import numpy as np

import sfumato


def test_rows_sum_to_one_to_the_precision_of_their_own_type():
    """Only a long table is computed in float32."""
    table = sfumato.datasets.make_categorical(20_000, 8).frame()
    model = sfumato.FCM(3, n_init=1, random_state=0).fit(table)
    assert model.model_.family.prototypes.dtype == np.float32
    for membership in model.membership_, model.predict_proba(table):
        assert membership.dtype == np.float64
        assert np.abs(membership.sum(axis=1) - 1).max() < 1e-12
