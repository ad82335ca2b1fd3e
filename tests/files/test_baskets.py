"""Files with a set of items on each line."""

import numpy as np
import pytest

import sfumato

RNG = np.random.default_rng(0)
GOODS = np.array([f"{a} {b}" for a in ("bean", "plum", "soap") for b in ("tin", "bag", "jar")])
HAS = (RNG.random((60, 9)) < 0.3) | np.eye(9, dtype=bool)[RNG.integers(9, size=60)]
BASKETS = [list(RNG.permutation(GOODS[has])) for has in HAS]
LAYOUTS = {
    "ragged": [",".join(basket) for basket in BASKETS],
    "repeats": ["\t".join([*basket, basket[0]]) for basket in BASKETS],
    "padded": [
        ",".join(f"item{place}" for place in range(9)),
        *(",".join(basket + [""] * (9 - len(basket))) for basket in BASKETS),
    ],
    "with IDs": [";".join([f"T{number}", *basket]) for number, basket in enumerate(BASKETS)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_items(layout, tmp_path):
    (path := tmp_path / "baskets.csv").write_text("\n".join(LAYOUTS[layout]))
    table = sfumato.read_table(path, format="baskets")
    assert list(table.columns) == sorted(GOODS)
    np.testing.assert_array_equal(table.matrix.toarray(), HAS[:, np.argsort(GOODS)])
    assert table.index[1] == ("T1" if layout == "with IDs" else 1)


@pytest.mark.parametrize("layout", ["ragged", "padded", "with IDs"])
def test_baskets_are_not_taken_for_a_table(layout, tmp_path):
    (path := tmp_path / "baskets.csv").write_text("\n".join(LAYOUTS[layout]))
    with pytest.raises(ValueError, match="--format 'baskets'"):
        sfumato.read_table(path)


def test_a_model_reads_new_baskets_and_matches_items_by_name(tmp_path):
    (path := tmp_path / "baskets.csv").write_text("\n".join(LAYOUTS["ragged"]))
    model = sfumato.WeightedKernelFCM(2, random_state=0)
    model.fit(sfumato.read_table(path, format="baskets"))
    path.write_text("\n".join(LAYOUTS["ragged"][:2]))
    scored = model.predict_proba(sfumato.read_table(path, like=model))
    np.testing.assert_allclose(scored, model.membership_[:2], atol=1e-6)
