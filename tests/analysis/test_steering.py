"""`split_cluster` and `merge_clusters`, and the models that they give."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import sfumato
from sfumato import merge_clusters, split_cluster
from sfumato.analysis.scored import score_table
from sfumato.analysis.subgroups import _valley_height, clusters_with_groups
from sfumato.cli.arguments import ESTIMATORS
from sfumato.persistence.model_file import read_members, write_members, write_model


@pytest.fixture(scope="module")
def planted():
    """Three groups in x. The largest holds three more, which differ faintly in y."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(5), [120, 90, 60, 130, 100])
    x = 8 * np.eye(3)[np.maximum(labels - 2, 0)].repeat(2, axis=1)
    y = 6 * np.eye(5)[labels, :3]
    cells = np.hstack([x, y]) + rng.normal(size=(500, 9))
    cells[:, 6:] += 40 * (labels[:, None] > 2)
    return pd.DataFrame(cells, columns=[*map("x{}".format, range(6)), "y0", "y1", "y2"]), labels


@pytest.fixture(scope="module")
def table(planted):
    return planted[0]


@pytest.fixture(scope="module")
def coarse(table):
    return sfumato.WeightedKernelFCM(3, random_state=0).fit(table)


@pytest.fixture(scope="module")
def fine(coarse, table):
    return split_cluster(coarse, table, 0)


def reloaded(model, folder):
    sfumato.save(model, folder / "model.npz")
    return sfumato.load(folder / "model.npz")


def test_a_split_finds_the_groups_inside_and_keeps_the_other_clusters(planted, coarse, fine):
    assert (coarse.n_clusters_, fine.n_clusters_) == (3, 5)
    assert adjusted_rand_score(planted[1], fine.labels_) > 0.99
    assert_array_equal(fine.membership_[:, 1:3], coarse.membership_[:, 1:3])
    assert_allclose(fine.membership_[:, [0, 3, 4]].sum(axis=1), coarse.membership_[:, 0])
    assert fine.training_sizes_[0].tolist() == [120, 130, 100, 90, 60]
    assert_allclose(fine.cluster_centers_.iloc[[0, 3, 4], 6:], 6 * np.eye(3), atol=0.4)
    assert fine.feature_weights_[6:].sum() > coarse.feature_weights_[6:].sum()


def test_a_merge_adds_memberships_and_closes_the_gaps(table, fine):
    merged = merge_clusters(fine, [3, 1])
    expected = fine.membership_[:, [0, 1, 2, 4]] + np.outer(fine.membership_[:, 3], [0, 1, 0, 0])
    assert_allclose(merged.membership_, expected)
    assert_allclose(merged.predict_proba(table), expected)
    assert merged.training_sizes_[0].tolist() == [120, 220, 100, 60]
    means = table.groupby(merged.labels_).mean()
    assert_allclose(merged.cluster_centers_, means, atol=0.05)


@pytest.mark.filterwarnings("ignore::sfumato.CollapseWarning")
def test_a_row_between_merged_clusters_leaves_a_third(table, tmp_path):
    soft = sfumato.FCM(8, m=3, random_state=0).fit(table)
    merged = merge_clusters(soft, [0, 1, 2, 3])
    assert (merged.labels_[soft.labels_ > 3] == 0).any()
    assert_array_equal(merged.training_sizes_[0], np.bincount(merged.predict(table), minlength=5))
    counted = merge_clusters(reloaded(soft, tmp_path), [0, 1, 2, 3], table)
    assert_array_equal(counted.training_sizes_, merged.training_sizes_)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS.values() if name != "Admixture"])
@pytest.mark.filterwarnings("ignore::sfumato.CollapseWarning")
def test_every_method_can_be_split_merged_and_split_again(name, tmp_path):
    survey, _ = sfumato.datasets.make_survey(200)
    survey = survey.drop(columns="Respondent ID")
    first = getattr(sfumato, name)(2, n_init=2, random_state=0).fit(survey)
    model = split_cluster(merge_clusters(split_cluster(first, survey, 0, 3), [1, 2]), survey, 1, 2)
    assert type(model) is type(first) and model.n_clusters_ == 4 == len(model.cluster_centers_)
    assert_allclose(model.membership_.sum(axis=1), 1)
    for copy in reloaded(model, tmp_path), pickle.loads(pickle.dumps(model)):
        assert_allclose(copy.predict_proba(survey), model.membership_, atol=1e-9)
        assert_array_equal(copy.predict(survey), model.labels_)
        assert_allclose(copy.score_samples(survey), first.score_samples(survey))
        assert copy.score(survey) == pytest.approx(first.score(survey))
    assert not hasattr(model, "bic_")


def test_the_analyses_take_it_like_any_model(table, fine):
    model = merge_clusters(fine, [1, 2])
    assert sfumato.describe(model, table).sizes["rows"].tolist() == [120, 230, 90, 60]
    assert sfumato.stability(model, table, n_resamples=2)["grade"].tolist() == ["stable"] * 4
    tracked = sfumato.track(model, table).clusters
    assert_allclose(tracked["share"], tracked["training_share"])
    assert sfumato.shorten(model, table, n_questions=4).hit_rate > 0.95
    assert len(sfumato.explain(model, table, [0]))
    assert 0 < sfumato.metrics.xie_beni(fine, table) < np.inf


def test_names_stay_with_their_clusters(table, coarse, tmp_path):
    named = sfumato.name_clusters(reloaded(coarse, tmp_path), {0: "Big", 1: "Big 2"})
    split = split_cluster(named, table, 0, 2)
    assert split.cluster_names_ == ["Big 1", "Big 2", "Cluster 2", "Big 3"]
    assert merge_clusters(split, [0, 1]).cluster_names_ == ["Big 1 + Big 2", "Cluster 1", "Big 3"]
    assert named.cluster_names_ == ["Big", "Big 2", "Cluster 2"]


def test_weights_count_in_a_split(table, coarse):
    weights = np.where(np.arange(500) < 210, 1, 3)
    split = split_cluster(coarse, table, 0, 3, sample_weight=weights)
    assert split.training_sizes_[1].tolist() == [180, 390, 300, 120, 90]


def test_a_cluster_without_structure_stays_whole(table, coarse):
    with pytest.warns(sfumato.NoStructureWarning, match="cluster 1, so it stays whole"):
        assert_array_equal(split_cluster(coarse, table, 1).membership_, coarse.membership_)


def test_partitions_give_what_memory_gives(table, coarse, fine):
    lazy = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3)
    split = split_cluster(coarse, lazy, 0)
    assert_allclose(np.asarray(split.membership_), fine.membership_, atol=1e-4)
    assert_array_equal(merge_clusters(split, [0, 3]).labels_, merge_clusters(fine, [0, 3]).labels_)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, t: split_cluster(m, t, 3), "no cluster 3. The numbers are 0 to 2"),
        (lambda m, t: split_cluster(m, t, "0"), "no cluster '0'"),
        (lambda m, t: split_cluster(m, t, 0, 1), "n_clusters=1 is not valid"),
        (lambda m, t: split_cluster(m, t[:100], 1), "Cluster 1 has 0 rows"),
        (lambda m, t: merge_clusters(m, [1, 1]), "two or more different"),
        (lambda m, t: merge_clusters(m, [1, -1]), "no cluster -1"),
        (lambda m, t: merge_clusters(sfumato.FCM(), [0, 1]), "not fitted"),
    ],
)
def test_bad_input_is_named(table, coarse, call, message):
    with pytest.raises(ValueError, match=message):
        call(coarse, table)


@pytest.mark.parametrize("step", [{"merge": [0, 9]}, {"merge": [1, 0]}, {"merge": [0, 1, 2]}])
def test_a_file_with_impossible_steps_is_refused(fine, step, tmp_path):
    write_model(merge_clusters(fine, [0, 1]), file := io.BytesIO())
    header, arrays = read_members(file, "model")
    header["family"]["steps"][-1] = step
    with (tmp_path / "bad.npz").open("wb") as bad:
        write_members(header, arrays, bad)
    with pytest.raises(ValueError, match="damaged"):
        sfumato.load(tmp_path / "bad.npz")


def advised(model, table):
    return clusters_with_groups(score_table(model, table))


def test_a_split_is_advised_until_it_is_made_and_not_after_a_merge(table, coarse, fine):
    assert advised(coarse, table) == [0]
    assert advised(fine, table) == []
    assert advised(merge_clusters(fine, [3, 4]), table) == []


@pytest.mark.parametrize("noise", ["uniform", "lognormal", "laplace"])
def test_no_split_is_advised_for_clusters_that_are_only_not_normal(noise):
    rng = np.random.default_rng(0)
    cells = 40 * np.eye(2).repeat(300, axis=0).repeat(3, axis=1)
    cells += getattr(rng, noise)(size=(600, 6)) + rng.normal(size=(600, 1))
    assert advised(sfumato.WeightedKernelFCM(2, random_state=0).fit(cells), cells) == []


def test_groups_that_overlap_much_have_no_deep_valley():
    rng = np.random.default_rng(0)
    sides, noise = rng.choice([-0.5, 0.5], 5000), rng.normal(size=5000)
    assert _valley_height(3 * sides + noise) > 0.6 > 0.1 > _valley_height(7 * sides + noise)


def test_choose_gives_a_comparison_of_another_solution(table):
    comparison = sfumato.compare(table[::3], [2, 3])
    other = comparison.choose(2)
    assert (comparison.chosen, other.chosen, other.by_hand) == (3, 2, True)
    assert other.models[2] is comparison.models[2]
    with pytest.raises(ValueError, match="compared numbers of clusters: 2, 3"):
        comparison.choose(4)


def test_relate_corrects_merged_and_split_clusters():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=1500)
    table = pd.DataFrame(2.2 * np.eye(3)[labels] + rng.normal(size=(1500, 3))).add_prefix("x")
    table["outcome"] = 4.0 * (labels == 2) + rng.normal(size=1500)
    model = sfumato.LatentClass(3, n_init=2, ignore=["outcome"], random_state=0).fit(table)
    apart = np.bincount(model.labels_[labels == 2]).argmax()
    merged = merge_clusters(model, {0, 1, 2} - {apart})
    for steered in merged, split_cluster(merged, table, int(apart == 0), 2):
        means = sfumato.relate(steered, table, outcomes=["outcome"]).outcomes
        expected = 4 * (means["estimate"] == means["estimate"].max())
        assert (abs(means["estimate"] - expected) < 3 * means["se"]).all()
        assert means["se"].max() < 0.25


@pytest.mark.slow
def test_an_automatic_split_makes_no_parts_that_do_not_come_back():
    survey, labels = sfumato.datasets.make_survey()
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(survey)
    split = split_cluster(model, survey, 0)
    assert split.n_clusters_ == 3
    assert adjusted_rand_score(labels[model.labels_ == 0], split.labels_[model.labels_ == 0]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("method", [sfumato.WeightedKernelFCM, sfumato.LatentClass])
def test_a_nuisance_that_was_taken_out_is_no_structure_within_a_cluster(method):
    rng = np.random.default_rng(0)
    group, site = rng.integers(2, size=(2, 400))
    cells = np.outer(group, [20] * 3 + [0] * 3) + np.outer(site, [6, -6] * 3)
    table = pd.DataFrame(cells + rng.normal(size=(400, 6))).add_prefix("x")
    table["site"] = np.array(["A", "B"])[site]
    model = method(2, adjust_for="site", n_init=2, random_state=0).fit(table)
    with pytest.warns(sfumato.NoStructureWarning):
        assert split_cluster(model, table, 0).n_clusters_ == 2
