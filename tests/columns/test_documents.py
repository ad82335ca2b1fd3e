import pickle

import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.columns.parsing.words import learn_words, words_of
from sfumato.estimators.warnings import ChangedColumnsWarning

TOPICS = [
    "planet orbit comet telescope galaxy rocket nebula star".split(),  # noqa: SIM905
    "butter flour oven recipe dough sugar pepper salt".split(),  # noqa: SIM905
]


def documents(n=60, seed=0):
    rng, topics = np.random.default_rng(seed), np.arange(n) % 2
    return [f"The {' and the '.join(rng.choice(TOPICS[t], 6))}." for t in topics], topics


def fit(table, method=sfumato.WeightedKernelFCM, **options):
    return method(2, random_state=0, **options).fit(table)


def agree(labels, topics):
    return len(set(zip(labels, topics, strict=True))) == len(set(labels)) == 2


@pytest.fixture(scope="module")
def model():
    return fit(documents()[0])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Covid19 hit H1N1's _twin_ 3rd, in 2020", ["covid19", "hit", "h1n1", "twin", "in"]),
        ("Mail ann.lee@example.org or @ann, call +1 555 123 4567", ["mail", "or", "call"]),
        ("See https://example.org/a and www.example.org", ["see", "and"]),
        ("Écris à zoé@exemple.fr: l'Œuvre", ["écris", "œuvre"]),
        ("Cafe\u0301 ﬁne", ["café", "fine"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("用Linux的软件包", ["linux", "用", "的软", "软件", "件包"]),
        ("写信ann@example.org给我", ["写信", "给我"]),
    ],
)
def test_words(text, words):
    assert words_of(text) == words


def test_stop_words_go_in_the_language_of_the_text():
    german = [f"Der Hut und die Kuh sind nicht im Haus Nummer {n}" for n in range(5)]
    assert learn_words(pd.Series(german))[0] == ["haus", "hut", "kuh", "nummer"]
    english = [f"The die is in the system of a man, number {n}" for n in range(5)]
    assert learn_words(pd.Series(english))[0] == ["die", "man", "number", "system"]


@pytest.mark.parametrize("method", [sfumato.LatentClass, sfumato.Admixture, sfumato.FCM])
def test_text_gives_what_its_counts_give(method):
    texts, topics = documents()
    scale = {"scale": "tfidf"} if method is sfumato.FCM else {}
    counts = learn_words(pd.Series(texts))[1]
    found = fit(texts, method)
    np.testing.assert_allclose(found.membership_, fit(counts, method, **scale).membership_)
    assert agree(found.labels_, topics)


def test_every_container_gives_one_result(model):
    texts, _ = documents()
    frame = pd.DataFrame({"id": np.arange(60)[::-1], "lang": "en", "body": texts})
    for table in pd.Series(texts, name="body"), np.array(texts), tuple(texts), frame:
        np.testing.assert_allclose(fit(table).membership_, model.membership_)


def test_a_saved_model_scores_new_text(model, tmp_path):
    sfumato.save(model, tmp_path / "model.npz")
    loaded, (texts, topics) = sfumato.load(tmp_path / "model.npz"), documents(20, seed=1)
    np.testing.assert_allclose(loaded.predict_proba(texts), model.predict_proba(texts))
    assert agree(loaded.predict(pd.DataFrame({"text": texts, "other": 1})), topics)
    np.testing.assert_allclose(loaded.predict_proba(["", None, "zebra"]), 0.5)
    with pytest.warns(ChangedColumnsWarning, match="no word that the model knows"):
        loaded.predict(["Kein bekanntes Wort"] * 5)
    with pytest.raises(ValueError, match="documents in 'text'"):
        loaded.predict(pd.DataFrame({"a": texts, "b": 1}))


def test_traits_and_unusual_cells_are_words(model):
    texts, _ = documents()
    traits = sfumato.describe(model, texts).traits
    assert set(traits["column"][traits["cluster"] == model.labels_[0]]) == set(TOPICS[0])
    cell = sfumato.explain(model, ["salt salt salt star comet orbit planet"]).iloc[0]
    assert (cell["column"], cell["value"]) == ("salt", 3)


def test_beside_other_content_documents_must_be_named():
    texts, topics = documents()
    frame = pd.DataFrame({"body": texts, "star": np.arange(60) % 5, "kind": list("ab" * 30)})
    assert fit(frame).ignored_columns_ == {"body": "identifier or free text"}
    named = fit(frame, basis="body")
    assert agree(named.labels_, topics) and named.described_columns_ == ["star", "kind"]
    assert "star (word)" in named.feature_names_in_
    assert sfumato.describe(named, frame).profile("kind").iloc[:, :2].max().tolist() == [1, 1]


def test_names_and_addresses_are_no_documents():
    for cells in [f"{n} Old Mill Road, Little Town" for n in range(40)], list(map(str, range(40))):
        with pytest.raises(ValueError, match="left to cluster on"):
            fit(pd.DataFrame({"where": [f"a{cell}"[len(cell) > 3 :] for cell in cells]}))
    with pytest.raises(ValueError, match="share no word"):
        fit(["one", "apple pie", "", "pear"])


def test_nothing_of_one_person_is_kept():
    texts, _ = documents()
    frame = pd.DataFrame({"user_id": np.arange(60) // 4 + 1000, "body": texts, "w": 1.0})
    frame["body"] += " Write to helpdesk@example.org or tel5551234567."
    frame.loc[:3, "body"] += " myownsecret"  # one author, in four documents
    frame.loc[[8, 20, 30], "body"] = "A copied repeatedsecret about a comet and a star"
    frame.loc[[9, 21, 31], "body"] += " unweightedsecret"
    frame.loc[[9, 21], "w"] = 0
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(frame, sample_weight="w")
    kept = pickle.dumps(model) + sfumato.html_report(model, frame).encode()
    assert [own for own in (b"secret", b"helpdesk", b"example", b"555123") if own in kept] == []


@pytest.mark.parametrize("column", ["author", "screen_name", "From"])
def test_authors_are_ids_unless_they_are_kept(column):
    people = np.repeat([f"Secret{letter}" for letter in "abcdefghijkl"], 5)
    frame = pd.DataFrame({column: people, "body": np.char.add(documents()[0], people)})
    assert b"ecret" not in pickle.dumps(fit(frame, basis="body"))
    assert fit(frame, basis="body", keep=[column]).described_columns_ == [column]


def test_documents_of_unknown_words_shift_no_cluster(model):
    tracking = sfumato.track(model, documents()[0] + ["Kein bekanntes Wort"] * 200)
    assert not tracking.clusters["shifted"].any() and "in 200 documents" in tracking.notes[-1]


def test_documents_in_partitions(model):
    dd = pytest.importorskip("dask.dataframe")
    table = dd.from_pandas(pd.DataFrame({"text": documents()[0]}), npartitions=3)
    assert agree(np.asarray(fit(table).labels_), model.labels_)
    np.testing.assert_array_equal(np.asarray(model.predict(table)), model.labels_)
