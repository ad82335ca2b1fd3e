"""LatentClass against likelihoods written out cell by cell."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score as ari

import sfumato
from benchmarks import mixtures
from sfumato import LatentClass
from sfumato.datasets import make_categorical, make_counts

SCALE = ["low", "middle", "high"]


def mixed(n_rows=600, missing=0.1):
    rng = np.random.default_rng(0)
    classes = rng.choice(2, n_rows, p=[0.7, 0.3])
    table = pd.DataFrame({
        "colour": np.where(rng.random(n_rows) < 0.2 + 0.6 * classes, "red", "blue"),
        "stars": rng.binomial(4, 0.3 + 0.4 * classes) + 1,
        "mood": pd.Categorical.from_codes(rng.binomial(2, 0.3 + 0.4 * classes), SCALE, True),
        "visits": rng.poisson(6 + 7 * classes),
        "height": rng.normal(160 + 15 * classes, 5 + 3 * classes),
    })  # fmt: skip
    return table.mask(rng.random(table.shape) < missing), classes


def joint_logs(table, membership):
    """ln(share x likelihood) at the estimates that these memberships give; (rows, classes)."""
    logs = np.tile(np.log(membership.mean(axis=0)), (len(table), 1))
    for name, column in table.items():
        seen = column.notna().to_numpy()
        for cluster, weights in enumerate(membership[seen].T):
            cells = column[seen].to_numpy()
            if name == "visits":
                logs[seen, cluster] += stats.poisson.logpmf(
                    cells, np.average(cells, weights=weights)
                )
            elif name == "height":
                mean = np.average(cells, weights=weights)
                spread = np.sqrt(np.average((cells - mean) ** 2, weights=weights))
                logs[seen, cluster] += stats.norm.logpdf(cells, mean, spread)
            else:
                codes = pd.factorize(cells)[0]
                logs[seen, cluster] += np.log(np.bincount(codes, weights) / weights.sum())[codes]
    return logs


@pytest.mark.parametrize("counts", ["auto", ["visits"]], ids=str)
def test_every_kind_of_column_is_at_its_maximum_likelihood(counts):
    table, classes = mixed()
    model = LatentClass(2, smoothing=0, counts=counts, tol=1e-13, random_state=0).fit(table)
    logs = joint_logs(table, model.membership_)
    total = logsumexp(logs, axis=1, keepdims=True)
    assert_allclose(model.membership_, np.exp(logs - total), atol=1e-4)
    assert model.log_likelihood_ == pytest.approx(total.sum(), abs=1e-3)
    assert model.score(table) == pytest.approx(model.log_likelihood_)
    n_parameters = 1 + 2 * (1 + 4 + 2 + 1 + 2)
    assert model.bic_ == pytest.approx(n_parameters * np.log(600) - 2 * total.sum(), abs=0.05)
    assert_allclose(model.class_shares_, np.bincount(classes) / 600, atol=0.02)


def test_counts_that_vary_too_much_are_not_taken_for_poisson():
    table = mixed()[0].assign(visits=lambda table: 10 * table["visits"])
    assert not LatentClass(2, random_state=0).fit(table).model_.family.is_count.any()


def test_a_column_that_holds_no_counts_is_refused():
    with pytest.raises(ValueError, match=r"counts names .*height"):
        LatentClass(2, counts=["height"]).fit(mixed()[0])


def test_sparse_rows_are_multinomial():
    counts, classes = make_counts(300, 400, 3, length=400)
    model = LatentClass(3, smoothing=0, tol=1e-12, random_state=0).fit(counts.astype(float))
    dense, sums = counts.toarray(), model.membership_.T @ counts.toarray() + 1e-300
    logs = [
        stats.multinomial.logpmf(dense, dense.sum(axis=1), total / total.sum()) for total in sums
    ]
    expected = logsumexp(np.transpose(logs) + np.log(model.class_shares_), axis=1).sum()
    assert model.log_likelihood_ == pytest.approx(expected, rel=1e-6)
    assert ari(classes, model.labels_) > 0.9
    with pytest.raises(ValueError, match="Negative values"):
        LatentClass(2).fit(sparse.csr_array(-dense))


def test_xie_beni_measures_between_the_means():
    points = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[0], [9]], 100, axis=0)
    model, scaled = LatentClass(2, random_state=0).fit(points), points / points.std(axis=0)
    centres = model.cluster_centers_ / points.std(axis=0)
    scatter = np.square(scaled - centres[model.labels_]).sum(axis=1).mean()
    expected = scatter / np.square(centres[0] - centres[1]).sum()
    assert sfumato.metrics.xie_beni(model, points) == pytest.approx(expected, rel=1e-3)


def test_smoothing_keeps_a_level_possible():
    table = make_categorical(90, 8, 2, n_levels=2, fidelity=1).frame()
    least = [
        LatentClass(2, smoothing=rows, random_state=0).fit(table).model_.family.prototypes.min()
        for rows in (0, 0.5, 1)
    ]
    assert least[0] < 1e-9
    assert_allclose(least[1:], [0.25 / 45, 0.5 / 45], rtol=0.35)


def test_weights_count_as_their_effective_sample_size():
    table, repeats = mixed()[0], np.random.default_rng(0).integers(1, 4, 600)

    def fit(table, weights=None):
        return LatentClass(2, smoothing=0, random_state=0).fit(table, sample_weight=weights)

    weighted, repeated = fit(table, repeats), fit(table.loc[table.index.repeat(repeats)])
    assert weighted.bic_ == pytest.approx(repeated.bic_, abs=0.01)
    assert_allclose(weighted.class_shares_, repeated.class_shares_, atol=1e-4)
    assert fit(table, np.full(600, 1000.5)).bic_ == pytest.approx(fit(table).bic_, abs=0.01)


def test_the_posterior_is_about_that_of_bayes():
    drawn = mixtures.latent_classes(2)
    model = LatentClass(drawn.bayes.shape[1], random_state=0).fit(drawn.table)
    accuracy = 1 - sfumato.metrics.matched_errors(drawn.classes, model.labels_) / len(drawn.classes)
    assert accuracy > drawn.bayes_accuracy - 0.02
    assert model.membership_.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


@pytest.mark.parametrize("init", ["random", "k-means++", "density"])
def test_each_kind_of_start_reaches_the_maximum(init):
    table = mixed()[0]
    best = LatentClass(2, random_state=0).fit(table).log_likelihood_
    reached = LatentClass(2, init=init, random_state=0).fit(table).log_likelihood_
    assert reached == pytest.approx(best, abs=0.01)
