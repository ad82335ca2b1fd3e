"""A later wave: reworded answers are caught, and codes off a scale are missing."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.cli.app import main

pytestmark = pytest.mark.filterwarnings("ignore::sfumato.ReadingWarning")
N = 300


@pytest.fixture(scope="module")
def wave():
    rng = np.random.default_rng(0)
    group = np.arange(N) % 2
    fruit = np.array(["Apple", "Pear", "Plum", "Fig"])
    ticked = rng.random((N, 4)) < np.where(group[:, None], [0.8, 0.7, 0.2, 0.3], 0.35)
    ticked[~ticked.any(axis=1), 3] = True
    answers = {
        "shop": np.where(group, rng.choice(["Market", "Online"], N), "Mall"),
        "often": rng.choice(["Never", "Sometimes", "Often"], N),
        "fruit": [";".join(fruit[row]) for row in ticked],
        "rating": 1 + 2 * group + rng.integers(0, 3, N),
        "children": rng.integers(0, 4, N),
    }
    return pd.DataFrame(answers)


def read(frame, **options):
    return sfumato.read_table(io.BytesIO(frame.to_csv(index=False).encode()), **options)


@pytest.fixture(scope="module")
def model(wave):
    return sfumato.WeightedKernelFCM(2, random_state=0, n_init=2).fit(read(wave))


def warned(model, rows):
    with warnings.catch_warnings(record=True, action="always") as caught:
        membership = model.predict_proba(rows)
    return membership, {record.category: record.message for record in caught}


@pytest.mark.parametrize(
    ("column", "earlier", "later"),
    [("shop", "Online", "On the web"), ("often", "Often", "A lot"), ("fruit", "Pear", "Nashi")],
)
def test_reworded_answers_are_named(wave, model, column, earlier, later):
    reworded = wave.assign(**{column: wave[column].str.replace(earlier, later)})
    for rows in reworded, read(reworded, like=model):
        changed = warned(model, rows)[1][sfumato.ChangedColumnsWarning].columns
        assert list(changed) == [column]
        assert f"{later!r}, and no row has {earlier!r}" in changed[column]
    added = pd.concat([wave, reworded[:100]])
    dropped = wave[~wave[column].str.contains(earlier)]
    for rows in added, dropped, reworded[:4]:
        assert sfumato.ChangedColumnsWarning not in warned(model, rows)[1]


def test_predict_refuses_until_the_codebook_maps_it(wave, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sfumato.save(model, "model.npz")
    wave.assign(fruit=wave["fruit"].str.replace("Fig", "Figs")).to_csv("later.csv", index=False)
    command = ["predict", "model.npz", "later.csv", "-o", "scored.csv"]
    assert main(command) == 1
    assert "'Figs'" in capsys.readouterr().err
    (tmp_path / "book.csv").write_text("column;answer;label\nfruit;Figs;Fig\n")
    assert main([*command, "--codebook", "book.csv"]) == 0
    np.testing.assert_array_equal(pd.read_csv("scored.csv")["cluster"], model.labels_)


@pytest.mark.parametrize("code", [9, 99, -1, -99])
def test_a_value_far_off_a_scale_is_missing_and_reported(wave, model, code, tmp_path):
    sfumato.save(model, tmp_path / "model.npz")
    coded = wave.assign(rating=wave["rating"].mask(wave.index % 7 == 0, code))
    membership, caught = warned(sfumato.load(tmp_path / "model.npz"), coded)
    np.testing.assert_allclose(membership, model.predict_proba(coded.replace(code, np.nan)))
    assert caught[sfumato.UnseenLevelsWarning].levels == {"rating": [code]}
    np.testing.assert_allclose(warned(model, coded[:1])[0], membership[:1])


def test_a_larger_count_and_a_kept_column_stay_as_they_are(wave, model):
    assert not warned(model, wave[:1].assign(children=12, rating=6))[1]
    kept = sfumato.WeightedKernelFCM(2, keep=["rating"], random_state=0, n_init=2).fit(wave)
    assert not warned(kept, wave[:1].assign(rating=99))[1]
