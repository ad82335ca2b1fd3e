"""The values that JSON lacks, in the header of a model file."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse

from sfumato.persistence.json_values import JsonEncoder, decode


def test_floats_are_plain_numbers_unless_strict_json_has_none_for_them():
    values = [0.1, np.inf, -np.inf, np.nan]
    tree = json.loads(json.dumps(JsonEncoder()(values), allow_nan=False))
    assert tree[0] == 0.1
    assert_equal(decode(tree, {}), values)


def test_a_sparse_matrix_comes_back_unless_an_index_is_out_of_range():
    matrix, encoder = sparse.csr_array([[0, 2.0, 0], [1, 0, 3]]), JsonEncoder()
    tree = encoder(matrix)
    assert_array_equal(decode(tree, encoder.arrays).toarray(), matrix.toarray())
    indices = tree["csr"][1]["array"]
    with pytest.raises(ValueError, match=r"ind(ex|ices)"):
        decode(tree, encoder.arrays | {indices: encoder.arrays[indices] + 1})
