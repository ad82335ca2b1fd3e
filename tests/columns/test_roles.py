"""Which columns count: an export's bookkeeping, numbers that name something, and survey weights."""

import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.columns.codebook import Codebook, Role
from sfumato.columns.evidence import TableEvidence
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.pipeline import learn, learn_table
from sfumato.columns.rules.roles import leave_out_unsuitable

N = 240
BOOKKEEPING = "survey tool's own"


def answers(n_columns=8):
    cells = np.random.default_rng(0).integers(1, 6, (N, n_columns))
    return pd.DataFrame(cells).add_prefix("Q")


def columns_of(table, **settings):
    return learn(table, sfumato.WeightedKernelFCM(**settings).column_options())[0]


def beside_answers(names):
    """Cells that give no rule a hold, so that only the name can tell."""
    rng = np.random.default_rng(1)
    return pd.concat(
        [pd.DataFrame({name: rng.integers(3, size=N) for name in names}), answers()], axis=1
    )


EXPORTS = {
    "qualtrics": "StartDate|Status|Progress|Duration (in seconds)|Finished|LocationLatitude"
    "|DistributionChannel|UserLanguage|Q_RecaptchaScore|M_Browser|M_Version|M_Operating System"
    "|M_Resolution|T_First Click|T_Last Click|T_Page Submit|T_Click Count|FL_12_DO|Q3_DO_1",
    "qualtrics, two rows": "Status (Response Type)|Duration (in seconds) (Dauer)|Progress"
    "|Finished|UserLanguage (User Language)"
    "|Q9_First Click (Timing - First Click)|Q9_Last Click (Timing - Last Click)"
    "|Q9_Page Submit (Timing - Page Submit)|Q8_First Click (Timing - First Click)"
    "|Q8_Last Click (Timing - Last Click)|Q8_Page Submit (Timing - Page Submit)",
    "qualtrics, through R": "Progress|Duration..in.seconds.|Finished|RecipientLastName",
    "surveymonkey": "Collector ID|Start Date|End Date|IP Address|First Name|Custom Data 1",
    "kobo": "start|end|today|deviceid|intro/enumerator_name|_gps_latitude|_gps_longitude"
    "|_gps_altitude|_gps_precision|_submission_time|_validation_status|_status|__version__|_tags",
    "odk": "SubmissionDate|SubmitterID|SubmitterName|ReviewState|FormVersion|meta-instanceName"
    "|meta-audit|Edits",
    "limesurvey": "submitdate|lastpage|startlanguage|seed|ipaddr|interviewtime|groupTime12|Q1Time",
    "limesurvey, full text": "Date submitted|Last page|Start language|Seed|Total time|Group time",
    "limesurvey, code and text": "lastpage. Last page|startlanguage. Start language|seed. Seed",
    "redcap": "redcap_event_name|redcap_repeat_instance|intake_timestamp|intake_complete",
    "alchemer": "Time Started|Date Submitted|Status|Language|Referer|SessionID|User Agent"
    "|Longitude|Latitude|Country|City|State/Region|Postal",
    "sosci": "SERIAL|REF|QUESTNNR|MODE|STARTED|TIME001|TIME_SUM|FINISHED|Q_VIEWER|LASTPAGE|MISSING",
    "typeform": "Response Type|Start Date (UTC)|Stage Date (UTC)|Submit Date (UTC)|Network ID",
    "wenjuanxing": "提交答卷时间|所用时间|来源|来源详情|来自IP",
    "google": "Timestamp|Email Address|Why? [Feedback]",
    "microsoft": "Start time|Completion time|Email|Name|Total points|Points - Why?|Feedback - Why?",
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_exports_bookkeeping_columns_are_left_out(tool):
    added = EXPORTS[tool].split("|")
    assert columns_of(beside_answers(added)).left_out() == dict.fromkeys(added, BOOKKEEPING)


@pytest.mark.parametrize(
    "names",
    [
        "duration|latitude|longitude|status|progress",
        "Duration (in seconds)|Start Date|End Date|location_latitude|location_longitude",
        "timestamp|event_name|score|start|end|language",
        "start time|completion time|name|language",
        "time started|date submitted|country|city|case|mode|started|network id",
        "timestamp|subject id|study id|record id",
        "browser|version|operating system|resolution|last page",
    ],
)
def test_the_same_names_stay_in_a_table_that_is_no_export(names):
    assert columns_of(beside_answers(names.split("|"))).left_out() == {}


def test_questions_in_an_export_stay_whatever_they_are_called():
    questions = [
        "conflict_resolution", "fav_browser", "Q7 (Status)", "Status (What matters?)",
        "Progress (What matters?)", "screen time", "Points of interest", "Q2 (What do you do?)",
        "Q3 (Do you drive?)", "Q4_1 (Do you agree? - Rents are high)", "Q5. DO YOU SMOKE?",
    ]  # fmt: skip
    added = ["Finished", "UserLanguage", "RecordedDate"]
    assert list(columns_of(beside_answers(added + questions)).left_out()) == added


@pytest.mark.parametrize(
    ("signs", "coordinates"),
    [
        ("_submission_time", "home|_home_latitude|_home_longitude|_home_altitude"),
        ("_index", "_gps_latitude|_gps_longitude"),
        ("Collector ID|Custom Data 1", "Latitude|Längengrad"),
    ],
)
def test_coordinates_are_left_out_of_any_export(signs, coordinates):
    signs, coordinates = signs.split("|"), coordinates.split("|")
    table = beside_answers([*signs, "decision latitude", "Do you own a GPS"])
    table[coordinates] = np.random.default_rng(0).normal(9, 1, (N, len(coordinates)))
    table["Do you own a GPS"] = np.where(table["Do you own a GPS"], "Yes", "No")
    assert list(columns_of(table).left_out()) == signs + coordinates


def test_a_forms_status_is_known_by_its_cells():
    table = answers().assign(record_id=np.arange(N), therapy_complete=np.arange(N) % 2)
    table["intake_complete"] = np.arange(N) % 3
    table["Complete?"] = np.where(np.arange(N) % 3, "Complete", "Incomplete")
    columns = columns_of(table)
    assert list(columns.left_out()) == ["record_id", "intake_complete", "Complete?"]
    assert columns.with_role(Role.ID) == ["record_id"]


def test_a_quiz_score_is_known_by_its_cells():
    table = beside_answers(["Timestamp"]).assign(Score=[f"{row % 5} / 5" for row in range(N)])
    assert columns_of(table).left_out() == {"Timestamp": BOOKKEEPING, "Score": BOOKKEEPING}


RNG = np.random.default_rng(2)
WEIGHTS = RNG.lognormal(-0.1, 0.5, N)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("phone", RNG.integers(2e9, 9e9, N), "personal details"),
        ("Q9 (What is your mobile number?)", RNG.integers(2e9, 9e9, N), "personal details"),
        ("ZIP code", RNG.integers(1000, 99000, N), "postcode or seed"),
        ("PLZ", RNG.choice([10115, 80331, 50667], N), "postcode or seed"),
        ("postcode", [f"N{row % 20} 1AA" for row in range(N)], "postcode or seed"),
        ("seed", RNG.integers(1e8, 2e9, N), "postcode or seed"),
        ("patient_id", np.arange(N) // 10 + 1001, "identifier"),
        ("userid", np.arange(N) // 10, "identifier"),
        ("Customer No", [f"C{row // 8}" for row in range(N)], "identifier"),
        ("rownames", np.cumsum(RNG.integers(1, 9, N)), "identifier"),
        ("Unnamed: 0", np.cumsum(RNG.integers(1, 9, N)), "identifier"),
        ("survey_weight", WEIGHTS * 4000, "likely a survey weight"),
        ("weight", WEIGHTS, "likely a survey weight"),
        ("WT", WEIGHTS * 1.3, "likely a survey weight"),
        ("w9 (Final adult weight)", WEIGHTS * 700, "likely a survey weight"),
        ("poids", WEIGHTS, "likely a survey weight"),
        ("ponderador", WEIGHTS * 90, "likely a survey weight"),
        ("Hochrechnungsfaktor", WEIGHTS * 900, "likely a survey weight"),
        ("взвешивание", WEIGHTS, "likely a survey weight"),
        ("抽样权重", WEIGHTS * 50, "likely a survey weight"),
        ("Código postal del cliente", RNG.integers(1000, 52000, N), "postcode or seed"),
        ("顧客番号", np.arange(N) // 10 + 1001, "identifier"),
        ("subject", [f"S{row // 12}" for row in range(N)], "identifier"),
    ],
)
def test_numbers_that_name_or_weigh_are_left_out_unless_kept(name, cells, reason):
    table = answers().assign(**{name: cells})
    assert columns_of(table).left_out() == {name: reason}
    assert columns_of(table, keep=[name]).left_out() == {}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("weight", RNG.normal(75, 12, N)),
        ("weight", RNG.integers(1, 3, N)),
        ("shell weight", WEIGHTS),
        ("weight_pre", RNG.normal(75, 12, N)),
        ("body_weight", WEIGHTS / WEIGHTS.mean()),
        ("weight_kg", WEIGHTS / WEIGHTS.mean()),
        ("case_weight", RNG.normal(12, 3, N)),
        ("final weight", RNG.normal(75, 12, N)),
        ("poids", RNG.normal(75, 12, N)),
        ("sales_rank", RNG.permutation(N) + 1),
        ("Rang", RNG.permutation(N) + 1),
        ("postcode_mean_rent", RNG.integers(500, 3000, N)),
        ("subject", RNG.choice(list("abcdefghijklmn"), N)),
        ("store_id", RNG.choice(list("abcdefghijklmn"), N)),
        ("model", [f"A{row % 15}" for row in range(N)]),
        ("pid", RNG.integers(7, size=N)),
        ("paid", np.cumsum(RNG.integers(1, 90, N))),
        ("lipid", np.cumsum(RNG.integers(1, 90, N))),
        ("party id", RNG.integers(1, 8, N)),
        ("id", RNG.geometric(0.3, N) - 1),
        ("seed", RNG.integers(1, 17, N)),
        ("zip", RNG.poisson(2, N)),
        ("phone", RNG.integers(2, size=N)),
        ("phone price", RNG.integers(1e6, 2e7, N)),
        ("cell count", RNG.integers(1e6, 2e7, N)),
        ("index", RNG.integers(100, size=N)),
        ("income", np.sort(RNG.choice(10**6, N, replace=False))),
    ],
)
def test_measurements_with_such_names_stay(name, cells):
    assert columns_of(answers().assign(**{name: cells})).left_out() == {}


@pytest.mark.parametrize(
    "name",
    ["W_WEIGHT", "weight_genpop", "wt_post", "Weight_Main", "commonweight", "nweight", "_LLCPWT"],
)
def test_weights_that_average_one_under_any_such_name(name):
    table = answers().assign(**{name: WEIGHTS / WEIGHTS.mean()})
    assert columns_of(table).left_out() == {name: "likely a survey weight"}


def test_a_wild_type_stays_among_columns_that_all_average_one():
    table = pd.DataFrame(RNG.lognormal(size=(N, 4)), columns=["WT_a", "WT_b", "KO_a", "KO_b"])
    assert columns_of(table / table.mean()).left_out() == {}


@pytest.mark.parametrize("name", ["idno", "pid", "pidp", "hhid", "uniqid", "lfdn", "recno"])
def test_ids_whose_names_are_run_together(name):
    table = answers().assign(**{name: 50_000 + np.cumsum(RNG.integers(1, 40, N))})
    assert columns_of(table).with_role(Role.ID) == [name]


@pytest.mark.parametrize("name", ["USUBJID", "Prüfling"])
@pytest.mark.parametrize("n_visits", [1, 2, 4])
def test_a_subjects_serial_number_is_an_id(name, n_visits):
    serials = [f"02-{701 + row // 80}-{1000 + row // n_visits}" for row in range(N)]
    assert columns_of(answers().assign(**{name: serials})).with_role(Role.ID) == [name]


DAYS = pd.Timestamp("2023-01-01") + pd.to_timedelta(RNG.integers(700, size=N), "D")
MOMENTS = DAYS + pd.to_timedelta(RNG.random(N), "D")
WEEKS = pd.date_range("2020-01-06", periods=N, freq="7D")


@pytest.mark.parametrize(
    ("name", "cells", "is_stamp"),
    [
        ("last_purchase", DAYS, False),
        ("LastOrderAt", MOMENTS.sort_values(), False),
        ("fecha de nacimiento", DAYS, False),
        ("renewal", DAYS, False),
        ("date", DAYS, True),
        ("Interview date", DAYS, True),
        ("t0", MOMENTS, True),
        ("Zeitstempel", MOMENTS.strftime("%H:%M:%S"), True),
        ("time", MOMENTS.strftime("1:%M:%S"), False),
        ("week_ending", WEEKS, True),
    ],
)
@pytest.mark.parametrize("n_partitions", [None, 3])
def test_a_date_counts_unless_it_stamps_the_record(name, cells, is_stamp, n_partitions):
    table = answers().assign(**{name: cells})
    if n_partitions:
        table = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=n_partitions)
    options = sfumato.WeightedKernelFCM().column_options()
    left_out = learn_table(open_table(table), options).columns.left_out()
    assert left_out == ({name: "timestamp"} if is_stamp else {})


def test_a_column_that_stays_on_weak_evidence_has_a_doubt():
    table = answers(12).assign(renewal=DAYS, last_purchase=DAYS, weight=WEIGHTS * 4000)
    options = sfumato.WeightedKernelFCM().column_options()
    evidence = TableEvidence(open_table(table), Codebook(), options)
    entries = leave_out_unsuitable(evidence).entries
    assert list(entries) == ["renewal", "weight"]
    assert "--ignore" in entries["renewal"].doubts[0].text()
    assert "--weight" in entries["weight"].doubts[0].text()


def test_a_weight_of_about_a_kilogram_stays_among_measurements():
    table = pd.DataFrame(RNG.normal(size=(N, 6))).assign(weight=WEIGHTS * 1.3)
    assert columns_of(table).left_out() == {}


@pytest.mark.parametrize("n_rows", [14, N])
def test_rankings_stay_whatever_they_are_called(n_rows):
    table, numbers = answers()[:n_rows], np.arange(n_rows) + 1
    table = table.assign(run=numbers, plot=numbers, ann=np.roll(numbers, 3), bo=np.roll(numbers, 7))
    assert columns_of(table).left_out() == {"run": "identifier", "plot": "identifier"}


def test_many_names_stay_if_several_are_common_but_comments_do_not():
    rare = [f"{first}{last}land" for first in "BCDFGH" for last in "aeiouy"]
    table = answers()[:60].assign(
        origin=["Peru"] * 14 + ["Chile"] * 10 + rare,
        why=["none"] * 14 + ["no idea"] * 10 + [f"I have moved to {place}" for place in rare],
    )
    assert list(columns_of(table).left_out()) == ["why"]


@pytest.mark.parametrize("name", ["age", "x"])
def test_the_ages_of_forty_people_stay(name):
    ages = np.random.default_rng(0).choice(np.arange(18, 66), 40, replace=False)
    assert columns_of(answers()[:40].assign(**{name: ages})).left_out() == {}


@pytest.mark.parametrize(
    "table",
    [
        {"id": np.arange(N)},
        {"id": np.arange(N), "wave": 1},
        {"id": np.arange(N), "said": [f"remark {row}" for row in range(N)]},
    ],
)
def test_an_id_is_never_clustered_for_want_of_anything_else(table):
    with pytest.raises(ValueError, match=r"left to cluster on .*'id': identifier.*keep"):
        sfumato.WeightedKernelFCM(2).fit(pd.DataFrame(table))
    assert columns_of(pd.DataFrame(table), keep=["id"]).used.tolist() == [0]


def test_real_surveys_lose_only_their_ids_and_weight(shared_data):
    expected = {
        "nonvoters_data": {
            "RespId": "identifier",
            "weight": "likely a survey weight",
            "Q1": "constant",
        },
        "bfi": {"rownames": "identifier"},
    }
    for name, left_out in expected.items():
        table = sfumato.read_table(shared_data / "surveys" / f"{name}.csv")
        assert columns_of(table).left_out() == left_out
