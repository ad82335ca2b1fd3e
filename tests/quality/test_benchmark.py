"""The quality benchmark's measures, and its run from end to end."""

import numpy as np
import pytest

from benchmarks import quality, runs
from benchmarks.peers import PEERS
from benchmarks.suite import load_suite, score
from sfumato.datasets import make_categorical


def test_scores_match_clusters_to_classes_first():
    membership = np.array([[0.2, 0.8], [0.0, 1.0], [1.0, 0.0], [0.4, 0.6]])
    scores = score(membership, np.array([0, 0, 1, 1]))
    assert (scores["accuracy"], scores["brier_hard"]) == (0.75, 0.5)
    assert scores["brier"] == pytest.approx((2 * 0.2**2 + 2 * 0.6**2) / 4)


def test_a_class_without_a_cluster_counts_as_wrong():
    assert score(np.ones((2, 1)), np.array([0, 1]))["brier"] == 1


def test_the_benchmark_runs_and_keeps_its_peers(tmp_path, monkeypatch, capsys):
    planted = make_categorical(90, 20, 3, fidelity=0.9)
    planted.frame().assign(label=planted.labels).to_csv(tmp_path / "toy.csv", index=False)
    (tmp_path / "peer-scores.csv").write_text("dataset,family,kmeans\ntoy,categorical,0.25\n")
    monkeypatch.setattr(runs, "PEERS", {"kmeans": PEERS["kmeans"]})
    cache = tmp_path / "peers.jsonl"
    for _ in range(2):
        quality.main(
            f"--data {tmp_path} --cache {cache} --seeds 1 --parts sets seeds peers halves".split()
        )
    printed = capsys.readouterr().out
    assert "| toy | 1.000 | 1.000 |" in printed and "| toy | 1.000 | 0.250 | 0.250 |" in printed
    assert len(cache.read_text().splitlines()) == 1


@pytest.mark.parametrize("name", ["splice", "zoo", "seeds", "cstr_counts"])
def test_real_sets_keep_their_lead_over_kmeans(shared_data, name):
    (dataset,) = load_suite(shared_data, [name])
    ours, theirs = (
        score(method(dataset, 0), dataset.classes)["ari"]
        for method in (quality.default, PEERS["kmeans"])
    )
    assert ours > theirs + 0.05
