import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import sfumato
from sfumato import plot
from sfumato.datasets import make_survey


@pytest.fixture(scope="module")
def fitted():
    table = make_survey(200)[0].rename(columns={"Area": "$10_$20", "Shops at": r"$\oops$"})
    model = sfumato.WeightedKernelFCM(random_state=0).fit(table)
    return model, table, sfumato.describe(model, table)


@pytest.fixture
def ax():
    return Figure().subplots()


def lengths(ax):
    return [bar.get_width() for bar in ax.containers[0]]


def drawn_labels(ax):
    ax.figure.savefig(io.BytesIO(), format="svg")
    return [label.get_text() for label in ax.get_yticklabels()]


def test_the_map_has_a_dot_for_each_sampled_row(fitted, ax):
    assert plot.membership_map(*fitted[:2], n_rows=150, ax=ax) is ax
    assert ax.collections[0].get_offsets().shape == (150, 2)
    assert [text.get_text() for text in ax.texts] == ["0", "1", "2", "3"]


def test_sizes(fitted, ax):
    shares = np.bincount(fitted[0].labels_) / 200
    assert lengths(plot.sizes(fitted[2], ax=ax)) == pytest.approx(shares)


def test_stability(fitted, ax):
    result = sfumato.stability(*fitted[:2], n_resamples=2)
    assert lengths(plot.stability(result, ax=ax)) == pytest.approx(result["stability"].tolist())


def test_column_weights_and_labels_that_look_like_formulas(fitted, ax):
    plot.column_weights(fitted[0], ax=ax)
    assert lengths(ax) == pytest.approx(sorted(fitted[0].feature_weights_)[:0:-1])
    assert {"$10_$20", r"$\oops$"} <= set(drawn_labels(ax))


def test_profile(fitted, ax):
    plot.profile(fitted[2], 1, ax=ax)
    shown = zip(drawn_labels(ax), ax.texts, strict=True)
    texts = [trait.text for trait in fitted[2].traits_of(1)]
    assert [f"{label}: {figures.get_text()}" for label, figures in shown] == texts


def test_comparison(fitted, ax):
    labels = drawn_labels(plot.comparison(fitted[2], ax=ax))
    assert ax.images[0].get_array().shape == (len(labels), 4)
    assert any(label.startswith("$10_$20 = ") for label in labels)


def test_k_scores_on_a_figure_of_its_own(fitted):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    ax = plot.k_scores(fitted[0])
    pyplot.close(ax.figure)
    assert [bar.get_height() for bar in ax.containers[0]] == list(fitted[0].k_scores_.values())


def test_what_a_model_lacks_is_named(fitted):
    model = sfumato.FCM(2, random_state=0).fit(fitted[1])
    with pytest.raises(ValueError, match='n_clusters="auto"'):
        plot.k_scores(model)
    with pytest.raises(ValueError, match="FCM has no column weights"):
        plot.column_weights(model)
