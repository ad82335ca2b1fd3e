"""`ReliefF.inverse_transform` takes whatever `transform` gives."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sfumato import ReliefF

CLASSES = np.arange(40) % 2
NUMBERS = np.random.default_rng(0).random((40, 4))
NUMBERS[:, [1, 3]] += 5 * CLASSES[:, None]
NUMBERS[3, 1] = np.nan
FRAME = pd.DataFrame(NUMBERS, columns=list("abcd"))
FRAMES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


def there_and_back(table):
    selector = ReliefF(2).fit(table, CLASSES)
    assert selector.get_support(indices=True).tolist() == [1, 3]
    return selector.inverse_transform(selector.transform(table))


@pytest.mark.parametrize(
    "table",
    [NUMBERS, sparse.csr_array(NUMBERS), *(convert(FRAME) for convert in FRAMES.values())],
    ids=["array", "sparse", *FRAMES],
)
def test_numbers_and_gaps_go_back_to_their_places(table):
    restored = there_and_back(table)
    assert sparse.issparse(restored) == sparse.issparse(table)
    restored = restored.toarray() if sparse.issparse(restored) else restored
    assert_array_equal(restored, NUMBERS * [0, 1, 0, 1], strict=True)


@pytest.mark.parametrize("kind", FRAMES)
def test_answers_and_gaps_go_back_to_their_places(kind):
    answers = pd.Categorical(np.where(CLASSES, "yes", "no"))
    answers[2] = None
    restored = there_and_back(FRAMES[kind](FRAME.assign(d=answers)))
    assert restored[1].tolist() == [0, NUMBERS[1, 1], 0, "yes"]
    assert np.argwhere(pd.isna(restored)).tolist() == [[2, 3], [3, 1]]


def test_dates_stay_dates():
    days = pd.to_datetime(np.where(CLASSES, "2020-01-01", "2024-01-01")).as_unit("ns")
    assert there_and_back(FRAME.assign(b=days, d=days))[0].tolist() == [0, days[0], 0, days[0]]


def test_another_width_is_refused():
    with pytest.raises(ValueError, match="X has 4 columns, but ReliefF selected 2"):
        ReliefF(2).fit(NUMBERS, CLASSES).inverse_transform(NUMBERS)
