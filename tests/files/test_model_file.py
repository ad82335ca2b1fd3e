import copy
import io
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import sfumato
from sfumato import limits
from sfumato.datasets import make_counts, make_survey
from sfumato.persistence import model_file
from sfumato.persistence.model_file import read_members, write_members

SURVEY, SEGMENTS = make_survey(100)
SURVEY = SURVEY.drop(columns="Respondent ID")
POINTS = np.random.default_rng(0).normal(size=(100, 3)) + 4 * SEGMENTS[:, None]
INPUTS = {"table": SURVEY, "array": POINTS, "sparse": make_counts(100, 60)[0]}
CLUSTERERS = [name for name in sfumato.__all__ if hasattr(getattr(sfumato, name), "predict_proba")]


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(model):
        sfumato.save(model, tmp_path / "model.npz")
        return sfumato.load(tmp_path / "model.npz")

    return reloaded


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("name", CLUSTERERS)
def test_same_predictions_after_loading(reloaded, name, kind):
    model = getattr(sfumato, name)(3, random_state=0).fit(INPUTS[kind])
    loaded = reloaded(model)
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.training_counts_, np.bincount(model.labels_, minlength=3))
    for method in "predict", "predict_proba", "score_samples":
        if hasattr(model, method):
            assert_array_equal(*(getattr(m, method)(INPUTS[kind]) for m in (loaded, model)))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_clusters": 3, "smoothing": 2},
        {"n_clusters": 3, "kernel": "rbf", "feature_weights": "relieff", "smoothing": None},
        {"n_clusters": 3, "kernel": "tanimoto", "rank": 5, "feature_weights": {"Age": 2.0}},
    ],
)
def test_default_settings_survive_twice(reloaded, settings):
    model = sfumato.WeightedKernelFCM(random_state=0, **settings).fit(SURVEY)
    loaded = reloaded(reloaded(model))
    assert_array_equal(loaded.predict_proba(SURVEY), model.predict_proba(SURVEY))
    assert_array_equal(loaded.feature_weights_, model.feature_weights_)
    assert loaded.cluster_centers_.equals(model.cluster_centers_)


def test_relieff_and_a_precomputed_kernel(reloaded):
    selector = sfumato.ReliefF(4).fit(SURVEY, SEGMENTS)
    assert reloaded(selector).transform(SURVEY).equals(selector.transform(SURVEY))
    gram = np.exp(-0.1 * ((POINTS[:, None] - POINTS) ** 2).sum(axis=2))
    model = sfumato.KernelFCM(3, kernel="precomputed", random_state=0).fit(gram)
    assert_array_equal(reloaded(model).predict_proba(gram), model.predict_proba(gram))


def test_unusual_names_levels_and_parameters(reloaded):
    table = pd.DataFrame(
        {7: [1, "a", True, 2.5] * 5, ("x", 1): POINTS[:20, 0], "\ud800": [0, 1] * 10}
    )
    centres = sfumato.FCM(2, random_state=0).fit(table).cluster_centers_
    generator = np.random.default_rng(0)
    model = sfumato.FCM(2, init=centres, random_state=generator, verbose=lambda *_: None).fit(table)
    loaded = reloaded(model)
    assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    assert_array_equal(loaded.fit(table).labels_, model.labels_)


def test_no_ids_text_or_row_results_are_kept(tmp_path):
    private = SURVEY.assign(name=[f"Secret {n}" for n in range(100)], note=["Hush", "Psst"] * 50)
    private.to_csv(tmp_path / "rows.csv", index=False)
    table = sfumato.read_table(tmp_path / "rows.csv")
    model = sfumato.WeightedKernelFCM(3, ignore=["note"], random_state=0).fit(table)
    sfumato.save(model, tmp_path / "model.npz")
    content = (tmp_path / "model.npz").read_bytes()
    assert not any(word in content for word in (b"Secret", b"Hush", b"membership_", b"rows.csv"))


def test_later_file_is_read_as_the_model_was_fitted(reloaded):
    training = b"zone,size\n" + b"007,1\n120,9\n" * 4
    read = sfumato.read_table(io.BytesIO(training))
    for table in read, pd.read_csv(io.BytesIO(training), dtype={"zone": str}):
        model = reloaded(sfumato.FCM(2, random_state=0).fit(table))
        later = sfumato.read_table(io.BytesIO(b"SIZE,Zone\n9,120\n"), like=model)
        assert later.to_dict("list") == {"size": [9], "zone": ["120"]}


def test_what_cannot_be_saved(tmp_path):
    (tmp_path / "model.npz").write_text("earlier")
    model = sfumato.KernelFCM(2, kernel=lambda a, b: a @ b.T, random_state=0).fit(POINTS)
    with pytest.raises(ValueError, match=r"Cannot save kernel.*a function"):
        sfumato.save(model, tmp_path / "model.npz")
    with pytest.raises(NotFittedError):
        sfumato.save(sfumato.FCM(), tmp_path / "model.npz")
    with pytest.raises(ValueError, match="not a dict"):
        sfumato.save({}, tmp_path / "model.npz")
    assert (tmp_path / "model.npz").read_text() == "earlier"


@pytest.fixture(scope="module", params=["table", "sparse"])
def good(request):
    """A file whose landmarks put every kind of block in reach of the damage, and its rows."""
    rows, file = INPUTS[request.param], io.BytesIO()
    model_file.write_model(sfumato.KernelFCM(3, rank=4, random_state=0).fit(rows), file)
    return file.getvalue(), rows


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "model.npz").write_bytes(content)
        return sfumato.load(tmp_path / "model.npz")

    return load


def rewritten(header, arrays):
    """A file with a valid digest, so that the checks behind it are reached."""
    file = io.BytesIO()
    write_members(header, arrays, file)
    return file.getvalue()


def test_truncation_is_refused(good, load):
    for length in np.linspace(0, len(good[0]) - 1, 25).astype(int):
        with pytest.raises(ValueError, match=r"model\.npz is damaged"):
            load(good[0][:length])


def test_a_flipped_bit_is_refused_or_harmless(good, load):
    content, rows = good
    expected, rng, n_refused = load(content).predict_proba(rows), np.random.default_rng(0), 0
    for _ in range(60):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] ^= 1 << rng.integers(8)
        try:
            model = load(damaged)
        except ValueError:
            n_refused += 1
        else:  # the bit was in a field that zip readers ignore
            assert_array_equal(model.predict_proba(rows), expected)
    assert n_refused > 40


def test_an_edited_array_is_refused(good, load):
    members, file = dict(np.load(io.BytesIO(good[0]))), io.BytesIO()
    np.savez(file, **members | {"array_3": members["array_3"] + 1})
    with pytest.raises(ValueError, match="changed since it was saved"):
        load(file.getvalue())


def test_newer_foreign_and_oversized_files(good, load, monkeypatch):
    header, arrays = read_members(io.BytesIO(good[0]), "")
    with pytest.raises(ValueError, match=r"format version 4.*Upgrade"):
        load(rewritten(header | {"version": 4}, arrays))
    file = io.BytesIO()
    np.savez(file, x=POINTS)
    with pytest.raises(ValueError, match="not a sfumato model file"):
        load(file.getvalue())
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="too large"):
        load(good[0])


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code(good, load, tmp_path):
    mark, file = LeavesAMark(tmp_path / "mark"), io.BytesIO()
    np.savez(file, header=np.array([mark]))
    header, arrays = read_members(io.BytesIO(good[0]), "")
    other_class = json.loads(json.dumps(header).replace('"fuzzy"', '"Path"'))
    for content in (
        file.getvalue(),
        pickle.dumps(mark),
        rewritten(other_class, arrays),
        rewritten(header | {"estimator": "read_table"}, arrays),
        rewritten(header | {"attributes": header["attributes"] | {"predict": 1}}, arrays),
    ):
        with pytest.raises(ValueError, match="damaged"):
            load(content)
    assert not mark.path.exists()


def test_indices_out_of_range_are_refused(good, load):
    header, arrays = read_members(io.BytesIO(good[0]), "")
    indices = [name for name, array in arrays.items() if array.dtype.kind == "i"]
    counts = header["attributes"]["training_counts_"]["array"]
    assert len(indices) > 5
    for name in set(indices) - {counts}:
        for wild in -1, np.iinfo(arrays[name].dtype).max:
            damaged = arrays[name].copy()
            damaged[-1] = wild
            with pytest.raises(ValueError, match="damaged"):
                load(rewritten(header, arrays | {name: damaged}))


def leaves(tree):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(item, dict | list) and len(item) < 14:
            yield from leaves(item)


def test_random_edits_are_refused_or_leave_a_model_that_runs(good, load):
    content, rows = good
    rng, n_refused = np.random.default_rng(0), 0
    original = read_members(io.BytesIO(content), "")
    reshapes = [lambda a: a[:-1], lambda a: a[None], lambda a: a[:0], lambda a: a.T, np.sum]
    for _ in range(100):
        header, arrays = copy.deepcopy(original)
        if rng.random() < 0.5:
            name = rng.choice(list(arrays))
            arrays[name] = np.asarray(reshapes[rng.integers(5)](arrays[name]))
        else:
            places = list(leaves([header[part] for part in ("columns", "transforms", "family")]))
            tree, key = places[rng.integers(len(places))]
            tree[key] = [None, -1, 10**12, "x", [], {"array": "array_0"}][rng.integers(6)]
        try:
            model = load(rewritten(header, arrays))
        except ValueError:
            n_refused += 1
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert model.predict_proba(rows[:3]).shape == (3, 3)
    assert n_refused > 70
