import numpy as np
import pytest

from sfumato import datasets


def test_cells_follow_their_template_at_the_stated_rate():
    planted = datasets.make_categorical(4000, 30, n_informative=10, fidelity=0.6, missing=0.1)
    cells = planted.table[:, planted.informative]
    assert np.isnan(planted.table).mean() == pytest.approx(0.1, abs=0.01)
    matches = (cells == planted.templates[planted.labels])[~np.isnan(cells)]
    assert matches.mean() == pytest.approx(0.6 + 0.4 / 4, abs=0.01)
    assert np.array_equal(planted.frame().isna(), np.isnan(planted.table))


def test_a_quarter_of_the_bits_are_flipped():
    bits, labels = datasets.make_bits(600)
    share_of_ones = bits[labels == 0].mean(axis=0)
    assert np.minimum(share_of_ones, 1 - share_of_ones).mean() == pytest.approx(0.25, abs=0.01)


def test_documents_have_the_stated_length():
    counts, _ = datasets.make_counts(50, 300, length=40)
    assert counts.shape == (50, 300)
    assert np.all(counts.sum(axis=1) == 40)


def test_a_seed_fixes_the_survey():
    assert datasets.make_survey(random_state=3)[0].equals(datasets.make_survey(random_state=3)[0])
    assert not datasets.make_survey(random_state=3)[0].equals(datasets.make_survey()[0])
