import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.datasets import make_bits, make_categorical, make_counts, make_survey
from sfumato.report import examine, render_html, verdict
from sfumato.report.colours import UNDECIDED, colour_of, shades
from sfumato.report.settings import constructor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SECTIONS = (
    "verdict clusters comparison map number splits stability columns between unusual left-out "
    "repeat"
)
TEXTBOOK = "FCM KernelFCM PFCM IKFCM IntuitionisticFCM FuzzyKModes NJWSpectral"


def text_of(page):
    return " ".join(re.sub(r"<style>.*</style>|<[^>]*>", "", page, flags=re.DOTALL).split())


def headline_of(model, table):
    return re.search("<h1>(.*)</h1>", sfumato.html_report(model, table))[1]


def quiet_fit(model, table):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return model.set_params(random_state=0).fit(table)


@pytest.fixture(scope="module")
def survey():
    table, _ = make_survey(300)
    table.loc[7, "Weekly spend"] = 900.0
    model = sfumato.WeightedKernelFCM(random_state=0).fit(table)
    return model, table, examine(model, table)


def test_the_verdict_comes_first_and_every_section_follows(survey):
    page = render_html(survey[2])
    assert re.findall(r'<(?:section|header) id="(.*?)"', page) == SECTIONS.split()
    text = text_of(page)
    assert "4 clusters, all stable" in text
    assert all(sentence in text for sentence in verdict(survey[2]))
    assert re.search(r"Respondent ID 1008nearest to cluster \d Weekly spend: 900usually", text)
    assert "1 column (identifier): Respondent ID." in text
    assert "sfumato.WeightedKernelFCM(random_state=0)" in text


def test_a_loaded_model_gives_the_same_page(survey, tmp_path):
    model, table, findings = survey
    sfumato.save(model, tmp_path / "model.npz")
    assert sfumato.html_report(sfumato.load(tmp_path / "model.npz"), table) == render_html(findings)


def test_findings_are_plain_json_that_agrees_with_the_model(survey):
    model, _, findings = survey
    facts = json.loads(json.dumps(findings.to_dict(), allow_nan=False))
    assert [cluster["rows"] for cluster in facts["clusters"]] == [*np.bincount(model.labels_)]
    ranked = np.sort(model.membership_)
    assert facts["in_between_share"] == pytest.approx(np.mean(ranked[:, -1] - ranked[:, -2] < 0.25))
    assert facts["has_structure"] is True
    assert facts["unusual_cells"][0]["name"] == "Respondent ID 1008"


def test_the_map_keeps_the_clusters_apart(survey):
    layout = survey[2].layout
    nearest = np.linalg.norm(layout.points[:, None] - layout.centres, axis=2).argmin(axis=1)
    assert np.mean(nearest == layout.membership.argmax(axis=1)) > 0.85


def test_shades_turn_grey_between_clusters():
    assert shades(np.array([[0, 1.0], [0.5, 0.5]])) == [colour_of(1), UNDECIDED]


@pytest.mark.parametrize("name", TEXTBOOK.split())
def test_every_estimator_has_a_report(name):
    table = make_categorical(120, 20, 3, fidelity=0.8, missing=0.05).frame()
    model = quiet_fit(getattr(sfumato, name)(3), table)
    assert headline_of(model, table) == "3 clusters, all stable"


def test_noise_is_called_noise_even_if_k_was_given():
    table = make_categorical(200, 20, fidelity=0).frame()
    page = sfumato.html_report(quiet_fit(sfumato.FCM(3), table), table)
    assert "<h1>No real clusters were found" in page
    assert "no evidence of real groups" in page


def test_a_collapsed_fit_is_called_a_failure():
    bits, _ = make_bits(60, 200)
    assert headline_of(quiet_fit(sfumato.FCM(3, m=2), bits), bits).startswith("The fit failed")


def test_a_split_on_one_column_is_no_discovery():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "flag": 9.0 * (np.arange(300) % 2)})
    table["y"] = table["x"] + rng.normal(size=300)
    findings = examine(quiet_fit(sfumato.FCM(2), table), table)
    assert "weak" in verdict(findings)[0] and "“flag”" in verdict(findings)[0]


def test_a_precomputed_kernel_says_what_was_not_tested():
    bits, _ = make_bits(60, 40, flipped=0.1)
    model = quiet_fit(sfumato.KernelFCM(3, kernel="precomputed"), 1.0 * bits @ bits.T)
    assert headline_of(model, bits) == "3 clusters, not tested for stability"


def awkward_tables():
    points = np.repeat([[0.0, 1.0], [5.0, 7.0]], 15, axis=0)
    points += np.random.default_rng(0).normal(0, 0.1, points.shape)
    yield "one cluster", 1, points
    yield "one column", 2, points[:, :1]
    yield "two rows", 2, points[[0, -1]]
    yield "huge values", 2, points * 1e150
    yield "all rows alike", 1, np.ones((9, 2))
    yield "blank rows", 2, np.vstack([points, np.full((3, 2), np.nan)])
    yield "flags", 2, pd.DataFrame(points > 3, index=[f"r{row}" for row in range(30)])
    yield "mixed labels", 2, pd.DataFrame({("a", 1): [1, "x"] * 9, "b": [2.5, None] * 9})
    yield "terms", 2, make_counts(60, 80, 2, topical=0.8)[0]


@pytest.mark.parametrize(
    ("n_clusters", "table"), [pytest.param(*case, id=name) for name, *case in awkward_tables()]
)
def test_awkward_tables_give_a_page_without_holes(n_clusters, table):
    findings = examine(quiet_fit(sfumato.WeightedKernelFCM(n_clusters), table), table)
    page = render_html(findings)
    assert not re.search(r"\b(nan|inf|None[^ <])", page[page.index("<body>") :])
    assert f"{table.shape[0]} rows" in page
    json.dumps(findings.to_dict(), allow_nan=False)


def test_one_new_row_has_a_report(survey):
    assert "1 row, grouped on 14 columns" in sfumato.html_report(survey[0], survey[1][:1])


@pytest.mark.parametrize(("n_rows", "n_columns"), [(40, 10_000), (200_000, 4)])
def test_the_page_stays_small(n_rows, n_columns):
    table = make_categorical(n_rows, n_columns, 2, fidelity=0.9).table
    model = quiet_fit(sfumato.FCM(2, n_init=1, max_iter=5, ignore=range(n_columns // 2)), table)
    assert len(sfumato.html_report(model, table)) < 70_000


def test_a_sample_and_weights_are_declared(survey):
    model, table, _ = survey
    findings = examine(model, table[:80], np.linspace(1, 2, 80), n_rows=20_000_000)
    text = text_of(render_html(findings))
    assert "20,000,000 rows" in text and "a sample of 80 rows" in text
    assert "Shares and averages are weighted" in text


def test_dask_input_is_sampled_with_its_weights():
    arrays = pytest.importorskip("dask.array")
    points = np.repeat([[0.0, 1.0], [5.0, 7.0]], 30_000, axis=0)
    model = sfumato.FCM(2, init=points[[0, -1]]).fit(points[::1000])
    findings = examine(model, arrays.from_array(points, (20_000, 2)), np.repeat([3, 1], 30_000))
    sizes = findings.description.sizes
    assert (findings.n_rows, findings.n_examined) == (60_000, 50_000)
    assert sizes["weight"].tolist() == (sizes["rows"] * [3, 1]).tolist()


def test_free_text_stays_out_of_the_page(survey):
    table = survey[1].drop(columns="Respondent ID")
    table["Comment"] = [f"private remark {row}" for row in range(len(table))]
    page = sfumato.html_report(quiet_fit(sfumato.WeightedKernelFCM(4), table), table)
    assert "private remark" not in page and "Row 8" in page
    table["user_id"] = [f"u{row}" for row in range(len(table))]
    assert "user_id u7" in sfumato.html_report(
        quiet_fit(sfumato.WeightedKernelFCM(4), table), table
    )


def test_the_printed_settings_rebuild_the_estimator():
    model = sfumato.PFCM(3, m=1.5, ignore=["it's"], ordinal={"a": ["x", "y"]}, random_state=4)
    assert eval(constructor(model)).get_params() == model.get_params()
    assert constructor(sfumato.KernelFCM(kernel=np.dot)) == "sfumato.KernelFCM(kernel=...)"


@pytest.mark.parametrize("name", ["StarWars", "steak-risk-survey"])
def test_real_surveys(shared_data, name):
    table = sfumato.read_table(shared_data / "surveys" / f"{name}.csv")
    findings = examine(quiet_fit(sfumato.WeightedKernelFCM(), table), table)
    assert set(findings.description.traits["cluster"]) == set(range(findings.n_clusters))
    assert f"{name}.csv" in render_html(findings)
    assert all(row.startswith("RespondentID 32") for row in findings.row_names.values())


@pytest.mark.filterwarnings("ignore::sfumato.ChangedColumnsWarning")
@pytest.mark.parametrize("analysis", [sfumato.stability, sfumato.html_report])
def test_rows_without_any_answer_are_refused(analysis):
    model = sfumato.FCM(2, random_state=0).fit(np.random.default_rng(0).normal(size=(40, 3)))
    with pytest.raises(ValueError, match="No row has an answer"):
        analysis(model, np.full((5, 3), np.nan))
