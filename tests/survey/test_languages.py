"""Scales, non-answers, dates and units in the lexicon's languages, and numbered labels in any."""

# ruff: noqa: RUF001

import shutil
import subprocess
import sys

import pandas as pd
import pytest

from sfumato.analysis.formatting import name_parts
from sfumato.columns import lexicon
from sfumato.columns.codebook import attached_codebook
from sfumato.columns.encoding.vocabulary import yes_or_no
from sfumato.columns.parsing.dates import DATE_NAME
from sfumato.columns.parsing.marks import is_non_answer
from sfumato.columns.parsing.words import words_of
from sfumato.columns.rules.scales import find_scale

# From low to high, and after the two bars the non-answers.
SCALES = """
Never|Once a year or less|A few times per month|2-3 times a week|Every day||Not applicable to me
Nothing at all|Only a little|Some|A lot||-|No answer
None|A little|A lot||Don't know/Refused (VOL.)
No|Yes, sometimes|Yes, often||(VOL) Don't know
No|Yes, somewhat|Yes, very much||Not sure
Not sure|Somewhat sure|Very sure||Refused
Low risk|Medium risk|High risk|Very_High risk||
Much worse|Somewhat worse|About the same|Somewhat better|Much better||
Less than $10,000|10 to under $20,000|$150,000 or more||Refused (VOL.)
1. Under 18|2. 18-29|3. 30 or older||9. Refused
Überhaupt nicht wichtig|Weniger wichtig|Eher wichtig|Sehr wichtig||Weiß nicht
Stimme gar nicht zu|Stimme eher nicht zu|Teils/teils|Stimme eher zu|Stimme voll und ganz zu||k.A.
Trifft nicht zu|Trifft eher nicht zu|Trifft eher zu|Trifft voll zu||Keine Angabe
Nie|Einmal im Monat|Mehrmals pro Woche|Täglich||
bis 17 Jahre|18 bis 29 Jahre|30 Jahre und älter||
Pas du tout d'accord|Plutôt pas d'accord|Plutôt d'accord|Tout à fait d'accord||Ne sait pas
Très insatisfaite|Insatisfait|Ni satisfait ni insatisfait|Satisfait|Très satisfait||NSP
Moins de 25 ans|De 25 à 34 ans|35 ans et plus||Sans réponse
Muy en desacuerdo|En desacuerdo|Ni de acuerdo ni en desacuerdo|De acuerdo|Muy de acuerdo||NS/NC
4.- Nada|3.- Poca|2.- Bastante|1.- Mucha||88.- No sabe|99.- No contesta
Nada importante|Poco importante|Bastante importante|Muy importante||No se
Discordo totalmente|Discordo|Não concordo nem discordo|Concordo|Concordo totalmente||Não sei
Até R$ 1.000|De R$ 1.001 a R$ 3.000|Mais de R$ 3.000||Prefiro não responder
Per niente soddisfatto|Poco soddisfatto|Abbastanza soddisfatto|Molto soddisfatto||Non so
Mai|Raramente|Qualche volta|Spesso|Sempre||Non risponde
Helemaal mee oneens|Mee oneens|Neutraal|Mee eens|Helemaal mee eens||Weet niet / geen mening
Совершенно не согласен|Скорее не согласен|Скорее согласен|Полностью согласен||Затрудняюсь ответить
До 18 лет|18–24 года|от 25 до 35 лет|Старше 35 лет||
非常不同意|不同意|一般|同意|非常同意||(跳过)
很不满意|不太满意|比较满意|非常满意||不清楚
18岁以下|18~25岁|26-40岁|41岁及以上||
5000元以下|5000-1万元|1万-2万元|2万元以上||
全くそう思わない|あまりそう思わない|どちらともいえない|ややそう思う|とてもそう思う||わからない
非常に不満|やや不満|普通|やや満足|非常に満足||無回答
300万円未満|300万円以上500万円未満|500万円以上||答えたくない
1 = Täysin eri mieltä|2 = Eri mieltä|3 = Samaa mieltä|4 = Täysin samaa mieltä||9 = En osaa sanoa
(1) Bardzo źle|(2) Źle|(3) Dobrze|(4) Bardzo dobrze||(88) Nie wiem|(-1) Odmowa
１．매우 불만|２．불만|３．만족|４．매우 만족||９９．모름
Strongly oppose|Oppose|Favor|Strongly favor||
Less than once a month|1-3 times a month|Once a week|2+ times a day||
1 Alhainen|2|3|4|5|7|9 Korkea||
Less than 6 months|6 months to 1 year|1-2 years|More than 5 years||
Less than an hour|1-2 hours|3 hours or more||
Moins de 30 minutes|30 à 60 minutes|Plus de 1 heure||
3-6 месяцев|1-2 года|от 3 до 5 лет||
1 Eri mieltä|2 Vähän eri mieltä|3 Vähän samaa|4 Samaa mieltä|6 Täysin samaa mieltä||
1 Eri mieltä|2 Vähän eri mieltä|3 Samaa mieltä||7 Kieltäytyi|8 EOS|9 Tyhjä
-2 Kötü|-1|0|1|2 İyi||
0 Hiç|1|2|9|10 Tamamen||98 Bilmiyor
Nesouhlasím (1)|Nevím (2)|Souhlasím (3)||
"""
NO_SCALES = """
Yes|No|Don't know
Yes|No|Maybe
Never married|Married|Not married
Good friend|Bad weather|Average joe
High school|Middle East|Low tide
Never|Sometimes|Often|Only on holiday
1. Alabama|2. Alaska|3. Ohio|4. Iowa|99. Other
1. Katolik|2. Protestan|3. Yahudi|9. Diğer
Alta|Baja|Soria
+|++|-
001|002|003|-
1a|2a|3b
A 1|A 2|A 3
1/2|3/4|5/6
"""


@pytest.mark.parametrize("line", SCALES.strip().splitlines())
def test_scales(line):
    scale, others = ([*filter(None, part.split("|"))] for part in line.split("||"))
    order, non_answers = find_scale(tuple(sorted(scale + others)))
    assert (order, sorted(non_answers)) == (tuple(scale), sorted(others))


@pytest.mark.parametrize("line", NO_SCALES.strip().splitlines())
def test_other_labels_get_no_order_and_lose_no_answer(line):
    assert find_scale(tuple(line.split("|"))) == (None, ())


def doubts(table, name):
    return " ".join(doubt.text() for doubt in attached_codebook(table).entry(name).doubts)


def test_numbered_labels_are_a_scale_in_a_battery_and_a_doubt_alone(read):
    answers = ["1 Ei", "2 Vähän", "3 Paljon", "9 EOS"] * 3
    battery = read(pd.DataFrame(dict.fromkeys("abc", answers)))
    assert battery["a"].cat.ordered and battery["a"].isna().sum() == 3
    alone = read(pd.DataFrame({"a": answers, "b": range(12)}))
    assert not alone["a"].cat.ordered and alone["a"].notna().all()
    assert "numbered" in doubts(alone, "a")


@pytest.mark.parametrize("skip", ["-", "No answer", "Sans réponse"])
def test_a_skip_beside_a_scale_is_one_throughout_the_table(read, judge, skip):
    table = pd.DataFrame({"region": ["North", "South", "East", skip] * 4, "sign": ["+", "-"] * 8})
    assert read(table)["region"].notna().all() and repr(skip) in doubts(read(table), "region")
    table["age"] = ["18-29", "30-44", skip, "45+"] * 4
    for columns in judge(table), judge(read(table)):
        assert columns.vocabulary.levels(0) == ["East", "North", "South"]
        assert columns.vocabulary.levels(1) == ["+", "-"]


def test_one_label_off_a_scale_is_a_doubt(read):
    table = read(pd.DataFrame({"a": ["Never", "Rarely", "Often", "No car"] * 3, "b": range(12)}))
    assert table["a"].notna().all() and "a scale but for 'No car'" in doubts(table, "a")


def test_words_that_other_modules_ask_about():
    assert all(
        map(is_non_answer, ["88.- No sabe", "WEISS NICHT", "Не знаю", "不知道", "Dont know"])
    )
    assert not any(map(is_non_answer, ["No", "None", "NC", "Not employed", "Rather good", "9"]))
    assert list(map(yes_or_no, ["Oui", "NEIN", "да", "否", "si?"])) == [
        True,
        False,
        True,
        False,
        None,
    ]
    assert all(map(DATE_NAME.search, ["Fecha de alta", "startDate", "paid_at", "提交日期"]))
    assert not any(map(DATE_NAME.search, ["data", "update", "mandate", "format"]))
    question = "Welche dieser Geräte besitzen Sie?"
    assert name_parts(f"{question} (Mehrfachnennungen möglich) - Tablet") == ("Tablet", question)


@pytest.mark.parametrize(
    "cell",
    ["31. März 2024", "31 de marzo de 2024", "31 mars 2024", "31 марта 2024 г.", "2024年3月31日"],
)
def test_dates(read, cell):
    assert read(pd.DataFrame({"a": [cell] * 3, "b": range(3)}))["a"][0] == pd.Timestamp(
        "2024-03-31"
    )


def test_units(read):
    first = read(pd.DataFrame({"a": ["30 Jahre", "41 Jahre"], "b": ["12秒", "7秒"]}))
    assert first.to_numpy().tolist() == [[30, 12], [41, 7]]
    assert read(pd.DataFrame({"a": ["5 years"], "b": ["3 s"]}), like=first)["a"][0] == 5


def test_turkish_and_greek_capitals(read):
    table = read(pd.DataFrame({"a": ["Hayır", "HAYIR", "İyi", "iyi", "Όχι", "ΟΧΙ"], "b": range(6)}))
    assert table["a"].nunique() == 3
    assert words_of("İNDİRİM KILIF") == ["indirim", "kılıf"]


def test_every_language_has_only_keys_that_english_has():
    def keys(language):
        return {f"{name}.{key}" for name, section in language.items() for key in section}

    english = set().union(*(keys(x) for x in lexicon._languages() if "stop_words" in x))
    for section in "no_answer", "yes_no", "scales", "bands", "quantities", "dates":
        tables = lexicon.in_each_language(section)
        assert len(tables) >= 10
        assert all(keys({section: table}) <= english for table in tables)


SWEDISH = """
[no_answer]
declined = ["vet inte"]
[scales]
ladders = [["aldrig", "sällan", "ibland", "ofta"]]
[bands]
below = ["högst"]
"""
READ_WITH_LANGUAGES = """
import pathlib, sys
import sfumato
from sfumato.columns import lexicon
lexicon.DIRECTORY = pathlib.Path(sys.argv[1])
table = sfumato.read_table(sys.argv[2])
print(ascii([list(cells.cat.categories) for _, cells in table.items() if cells.cat.ordered]))
"""


def test_another_language_needs_only_a_file(tmp_path, read):
    table = pd.DataFrame(
        {
            "a": ["Ofta", "Aldrig", "Vet inte", "Sällan"] * 3,
            "b": ["Högst 17", "18-29", "30-64"] * 4,
        }
    )
    assert not any(cells.cat.ordered for _, cells in read(table).items())
    table.to_csv(tmp_path / "survey.csv", index=False)
    languages = shutil.copytree(str(lexicon.DIRECTORY), tmp_path / "languages")
    (languages / "sv.toml").write_text(SWEDISH, encoding="utf-8")
    command = [sys.executable, "-c", READ_WITH_LANGUAGES, languages, tmp_path / "survey.csv"]
    expected = [["Aldrig", "Sällan", "Ofta"], ["Högst 17", "18-29", "30-64"]]
    assert subprocess.check_output(command, text=True).strip() == ascii(expected)


@pytest.mark.parametrize(
    ("labels", "n_points"),
    [
        ("1. Nigdy|2. Rzadko|3. Czasem|4. Często|5. Zawsze", 5),
        ("1. Nigdy|2. Rzadko|3. Często|4. Zawsze|99. Nie wiem", 4),
        ("Nessuna|Poca|Abbastanza|Molta|Non sa", 4),
        ("1. Gdańsk|2. Kraków|3. Lublin|4. Poznań|5. Warszawa", 0),
    ],
)
def test_a_lone_scale(read, labels, n_points):
    labels = labels.split("|")
    column = read(pd.DataFrame({"a": labels * 3, "b": range(15)}))["a"]
    assert list(column.cat.categories) * column.cat.ordered == labels[:n_points]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("0.5|1.2|3.4|2.2|<LOQ|ND|<0.1", [0.5, 1.2, 3.4, 2.2, 0, 0, 0.1]),
        ("0.5|1.2|6.2\x1a", [0.5, 1.2, 6.2]),
        ("SYD|AKL|NAN", None),
        ("[1,]|[2,]|[3,]", None),
        ("2020-01-05|2020-02-05|2020-03-05|2020-04-05|2020-05-05|3-9 June 2020", None),
    ],
)
def test_no_real_value_is_lost(read, cells, expected):
    cells = cells.split("|")
    table = read(pd.DataFrame({"a": cells * 4, "b": range(4 * len(cells))}))
    assert table["a"].tolist() == (expected or cells) * 4
