"""What a version 1 file gains on loading, beyond its scores."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sfumato
from sfumato.persistence.json_values import decode
from sfumato.persistence.model_file import read_members, write_members
from sfumato.persistence.upgrades import _unpack_choices

PARTS = Path(__file__).parent / "version_1" / "every_part"


def members_of(path):
    with path.open("rb") as file:
        return read_members(file, path.name)


@pytest.mark.parametrize(("spare", "converged"), [(0, False), (1, True)])
def test_a_fit_converged_if_it_stopped_before_max_iter(spare, converged, tmp_path):
    header, arrays = members_of(PARTS / "table-fcm.npz")
    header["parameters"]["max_iter"] = sfumato.load(PARTS / "table-fcm.npz").n_iter_ + spare
    with (tmp_path / "model.npz").open("wb") as file:
        write_members(header, arrays, file)
    assert sfumato.load(tmp_path / "model.npz").converged_ is converged


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("table-fcm", {}),
        # FuzzyKModes took these for categories.
        ("table-modes", {"Progress": "number", "Trust": "ordered", "Visits": "number"}),
    ],
)
def test_a_column_keeps_its_own_reading_only_where_the_fit_saw_it_otherwise(
    name, expected, tmp_path
):
    sfumato.save(sfumato.load(PARTS / f"{name}.npz"), tmp_path / "model.npz")
    read_as = decode(*members_of(tmp_path / "model.npz"))["columns"]["file"]["read_as"]
    assert {column: read["kind"] for column, read in read_as.items()} == expected


def test_rows_are_unpacked_from_every_byte_of_every_word():
    """The saved files have too few columns to fill a word."""
    chosen = np.random.default_rng(0).integers(3, size=(32, 5))
    groups = (chosen[::2] + 3 * chosen[1::2]).astype(np.uint64).reshape(2, 8, 5)
    words = (groups << 8 * np.arange(8, dtype=np.uint64)[:, None]).sum(axis=1)
    assert_array_equal(_unpack_choices(words, np.arange(0, 33, 2), np.full(32, 3)), chosen)
