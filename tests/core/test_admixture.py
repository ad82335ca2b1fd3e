"""Admixture against its likelihood written out plainly, and against planted proportions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.exceptions import ConvergenceWarning

import sfumato
from sfumato import Admixture, NoStructureWarning

KINDS = "binomial", "categorical", "multinomial"


def planted(kind, n_rows=150, k=3, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet(np.full(k, 0.3), n_rows)
    if kind == "multinomial":
        terms = rng.dirichlet(np.full(203, 0.1), k)
        return sparse.csr_array(rng.multinomial(400, truth @ terms)), truth
    if kind == "binomial":
        table = pd.DataFrame(rng.binomial(2, truth @ rng.beta(0.5, 0.5, (k, 403))).astype(float))
    else:
        chances = np.einsum("ik,jkl->ijl", truth, rng.dirichlet(np.full(6, 0.2), (70, k)))
        draws = (rng.random((2, n_rows, 70, 1)) > chances.cumsum(axis=2)).sum(axis=3) + 180
        table = pd.DataFrame(
            np.char.add(np.char.add(draws[0].astype(str), "/"), draws[1].astype(str))
        )
    return table.mask(rng.random(table.shape) < 0.05), truth


def counts_and_probabilities(model, table):
    """Each row's count of each outcome, and each source's probability of it."""
    profiles = model.profiles_
    if model.distribution_ == "multinomial":
        return table.toarray(), profiles.to_numpy()
    if model.distribution_ == "binomial":
        chances = profiles.to_numpy().clip(1e-12, 1 - 1e-12)
        return np.nan_to_num(np.hstack([table, 2 - table])), np.hstack([chances, 1 - chances])
    cells = {name: column.fillna("").tolist() for name, column in table.items()}
    counts = [[cell.count(allele) for cell in cells[name]] for name, allele in profiles.columns]
    return np.transpose(counts), profiles.to_numpy()


def error(estimate, truth):
    costs = np.square(estimate[:, :, None] - truth[:, None]).mean(axis=0)
    return np.sqrt(costs[linear_sum_assignment(costs)].mean())


@pytest.fixture(scope="module", params=KINDS)
def fitted(request):
    table, truth = planted(request.param)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(truth))
    model = Admixture(3, tol=1e-7, random_state=0).fit(table, sample_weight=weights)
    assert model.distribution_ == request.param and model.converged_
    return model, table, truth, weights


def test_the_fit_is_a_maximum_of_the_likelihood(fitted):
    model, table, truth, weights = fitted
    (counts, sources), shares = counts_and_probabilities(model, table), model.membership_
    chances = np.maximum(shares @ sources, 1e-300)
    assert model.log_likelihood_ == pytest.approx(weights @ (counts * np.log(chances)).sum(1), 1e-6)
    assert model.score(table, sample_weight=weights) == pytest.approx(model.log_likelihood_)
    # The KKT conditions: no source has a higher gradient than those that the row uses.
    slopes = (counts / chances) @ sources.T / counts.sum(axis=1, keepdims=True)
    assert slopes.max() < 1 + 1e-3
    assert error(shares, truth) < 0.05
    expected = sources * ((shares.T * weights) @ (counts / chances))
    if model.distribution_ == "binomial":
        totals = np.tile(sum(np.hsplit(expected, 2)), 2)
    else:
        groups = model.profiles_.columns.codes[0] if model.distribution_ == KINDS[1] else [0] * 203
        totals = pd.DataFrame(expected.T).groupby(np.array(groups)).transform("sum").T
    assert_allclose(expected / totals, sources, atol=2e-3)


def test_rows_are_projected_alike_in_any_batch_and_after_saving(fitted, tmp_path):
    model, table, *_ = fitted
    sfumato.save(model, tmp_path / "model.npz")
    loaded = sfumato.load(tmp_path / "model.npz")
    assert_allclose(loaded.predict_proba(table), model.membership_, atol=1e-6)
    assert_allclose(loaded.predict_proba(table[4:6]), model.membership_[4:6], atol=1e-5)
    assert_allclose(loaded.score_samples(table), model.score_samples(table))
    pd.testing.assert_frame_equal(loaded.profiles_, model.profiles_)


def test_it_can_be_described_and_tested(fitted):
    model, table, *_ = fitted
    assert "Cluster 2" in str(sfumato.describe(model, table))
    assert sfumato.stability(model, table)["stability"].min() > 0.8


@pytest.mark.parametrize("kind", KINDS)
def test_held_out_cells_choose_the_number_of_sources(kind):
    model = Admixture("auto", random_state=0).fit(planted(kind)[0])
    assert model.n_clusters_ == 3 and model.k_scores_[3] > model.k_scores_[2] > 0
    with pytest.warns(NoStructureWarning, match="held-out"):
        assert Admixture("auto", random_state=0).fit(planted(kind, k=1)[0]).n_clusters_ == 1


def test_known_rows_are_held_and_name_their_sources():
    table, truth = planted("binomial")
    known = np.where(truth.max(axis=1) > 0.95, np.array(["c", "a", ""])[truth.argmax(axis=1)], None)
    model = Admixture(3, random_state=0).fit(table, known=known)
    assert model.known_labels_ == ["a", "c"]
    assert_array_equal(model.membership_[known == "c"], [[0, 1, 0]] * np.sum(known == "c"))
    assert np.abs(model.membership_ - truth[:, [1, 0, 2]]).mean() < 0.03
    assert Admixture("auto").fit(table, known=known).n_clusters_ == 2
    numbered = np.select([known == "a", known == "c"], [0, 1], -1)
    assert model.fit(table, known=numbered).known_labels_ == [0, 1]
    with pytest.raises(ValueError, match="only the label"):
        Admixture("auto").fit(table, known=numbered.clip(max=0))
    assert model.fit(table, known).known_labels_ is None  # that is y
    for labels, message in (known[1:], "each of 150 rows"), (np.arange(150), "holds 150 labels"):
        with pytest.raises(ValueError, match=message):
            model.fit(table, known=labels)


def test_storage_and_threads_change_nothing():
    genotypes, counts = planted("binomial")[0].fillna(0).to_numpy(), planted("multinomial")[0]
    for dense in genotypes, counts.toarray():
        expected = Admixture(3, n_jobs=1).fit(dense).membership_
        assert_array_equal(Admixture(3, n_jobs=2).fit(dense).membership_, expected)
        assert error(Admixture(3).fit(sparse.csr_array(dense)).membership_, expected) < 2e-3


@pytest.mark.parametrize("kind", ["binomial", "multinomial"])
def test_one_odd_row_does_not_spoil_the_start(kind):
    table, truth = planted(kind, k=2)
    cells = table.toarray() if kind == "multinomial" else table.fillna(1).to_numpy()
    odd = 400 * (np.arange(203) == cells.sum(axis=0).argmin()) if kind == "multinomial" else None
    odd = 2 * (cells.mean(axis=0) < 1) if odd is None else odd
    model = Admixture(2).fit(np.vstack([cells, odd]))
    assert error(model.membership_[:-1], truth) < 0.06


def test_presence_is_one_draw():
    present = planted("binomial")[0].to_numpy() > 0
    model = Admixture(1).fit(present := present[:, present.std(axis=0) > 0])
    mean = present.mean(axis=0)
    assert_allclose(model.profiles_.iloc[0], mean, atol=1e-4)
    entropy = -(mean * np.log(mean) + (1 - mean) * np.log1p(-mean)).sum()
    assert model.log_likelihood_ == pytest.approx(-150 * entropy, 1e-6)


def test_a_long_document_is_no_less_typical():
    counts = planted("multinomial")[0]
    model = Admixture(3).fit(counts)
    assert_allclose(model.score_samples(counts * 50), model.score_samples(counts), atol=1e-4)
    assert model.score_samples(counts[:, ::-1]).max() < model.score_samples(counts).min()


def test_other_columns_do_not_turn_genotypes_into_levels():
    table = planted("binomial")[0].add_prefix("rs")
    more = table.assign(age=np.arange(150) % 60, change=np.linspace(-1, 1, 150) ** 3)
    described = Admixture(3, basis="rs*", random_state=0).fit(more)
    plain = Admixture(3, random_state=0).fit(table.assign(year=2020))
    pd.testing.assert_frame_equal(described.profiles_, plain.profiles_, atol=1e-4)
    with pytest.raises(ValueError, match="as genotypes do, but not 'place'"):
        Admixture(3).fit(table.assign(place=list("abc") * 50))
    with pytest.raises(ValueError, match="also -1"):
        Admixture(3).fit(table.fillna(-1).to_numpy())


def test_unused_terms_keep_their_place():
    counts = planted("multinomial")[0].toarray()
    counts[:, 5] = 0
    assert list(Admixture(3).fit(counts).profiles_) == list(range(203))


def test_solutions_are_not_compared_as_classes():
    summary = sfumato.compare(planted("binomial", 60)[0], [2, 3], Admixture(random_state=0)).summary
    assert summary["held_out"].isna().all() and summary["score"].idxmax() == 3


def test_unsupported_input_is_refused():
    table = planted("binomial")[0]
    with pytest.warns(ConvergenceWarning):
        model = Admixture(3, max_iter=2).fit(table)
    assert not model.converged_
    assert_allclose(model.predict_proba(table[:1] * np.nan), 1 / 3)
    for cells in table[:2] + 1, table[:2] / 3:
        with pytest.raises(ValueError, match="no count of an allele"):
            model.predict_proba(cells)
    with pytest.raises(ValueError, match="Negative values"):
        Admixture().fit(-planted("multinomial")[0])
    with pytest.raises(ValueError, match="runs on CPUs"):
        Admixture(device="cuda").fit(table)
    with pytest.raises(ValueError, match="not for Admixture"):
        Admixture(init="density").fit(table)
