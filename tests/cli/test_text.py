from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.files.pieces.folders import is_text_folder

TOPICS = {
    "sky": ["planet", "orbit", "comet", "étoile", "file"],
    "food": ["butter", "flour", "oven", "crème", "salt"],
}


def write_folder():
    rng = np.random.default_rng(0)
    for number in range(40):
        topic = list(TOPICS)[number % 2]
        path = Path("mail", topic, f"{number}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        text = " with the ".join(rng.choice(TOPICS[topic], 8))
        path.write_text(text, "utf-16" if number == 4 else "utf-8")
    Path("mail/sky/empty.txt").touch()
    Path("mail/scan.pdf").write_bytes(b"%PDF")
    Path("mail/.DS_Store").write_bytes(b"\0")


def test_a_folder_is_read_fitted_and_scored(run):
    write_folder()
    table = sfumato.read_table("mail")
    assert list(table) == ["file", "folder", "text"] and len(table) == 41
    assert table["file"][:2].tolist() == ["food/1.txt", "food/3.txt"]
    assert set(table.set_index("file")["text"]["sky/4.txt"].split()) <= {
        "with",
        "the",
        *TOPICS["sky"],
    }
    facts = run("fit", "mail", "-k", 2, "--no-report", "-o", "out", "--json").json
    assert facts["n_used"] == 10 and "1 file of other kinds" in facts["notes"][1]
    result = pd.read_csv("out/memberships.csv")
    assert result["file"].tolist() == table["file"].tolist()
    assert result["cluster"][:20].nunique() == 1 and result["cluster"][0] != result["cluster"][20]

    table.rename(columns={"text": "body"}).to_csv("later.csv", index=False)
    assert "--text" in run("predict", "out", "later.csv", "-o", "p.csv").err
    for source in ["mail"], ["later.csv", "--text", "body"]:
        assert run("predict", "out", *source, "-o", "p.csv").code == 0
        pd.testing.assert_frame_equal(pd.read_csv("p.csv"), result)


def test_text_names_the_documents_and_the_rest_is_described(run):
    write_folder()
    sfumato.read_table("mail").assign(title="Re: salt").to_csv("mail.csv", index=False)
    columns = run("inspect", "mail.csv", "--text", "text", "--text", "title", "--json").json
    roles = {column["name"]: column["role"] for column in columns["columns"]}
    assert roles == {"file": "id", "folder": "described", "text": "basis", "title": "basis"}
    refusal = run("fit", "mail.csv", "--text", "text", "--basis", "text", "--basis", "folder")
    assert refusal.code and "cannot be clustered together" in refusal.err


def test_tables_with_a_readme_are_no_documents(run):
    Path("parts").mkdir()
    for name in "README.md", "LICENSE", "notes.txt":
        Path("parts", name).write_text("Some words")
    pd.DataFrame({"a": [1.5, 2, 4]}).to_csv("parts/one.csv", index=False)
    assert not is_text_folder("parts")


def test_a_text_file_has_a_document_on_each_line(run):
    rng = np.random.default_rng(0)
    words = [rng.choice(TOPICS[topic], rng.integers(5, 9)) for topic in [*TOPICS] * 15]
    lines = [" ".join(line).replace(" ", ", ", rng.integers(4)) for line in words]
    lines[0], lines[2] = '"' + lines[0], ""
    Path("notes.txt").write_text("\r\n".join(lines), "utf-16", newline="")
    assert sfumato.read_table("notes.txt")["text"].tolist() == list(filter(None, lines))
    assert run("fit", "notes.txt", "-k", 2, "--no-report", "-o", "out").code == 0
    result = pd.read_csv("out/memberships.csv")
    assert result["row"].tolist() == [1, 2, *range(4, 31)]
    assert pd.crosstab(result["row"] % 2, result["cluster"]).min(axis=1).sum() == 0
    Path("new.txt").write_text("comet, orbit\nflour, salt\n")
    assert run("predict", "out", "new.txt", "-o", "p.csv").code == 0
    assert pd.read_csv("p.csv")["cluster"].tolist() == result["cluster"][:2].tolist()


@pytest.mark.parametrize("start", ["{:2}.  ", "2024-01-{:02}  ", "I think so.  "])
def test_lines_that_start_alike_are_prose(run, start):
    lines = [start.format(n) + "we liked " + "it very " * (n % 5) + "much too" for n in range(30)]
    Path("notes.txt").write_text("\n".join(lines))
    assert len(sfumato.read_table("notes.txt")["text"]) == 30


def test_sentences_with_as_many_commas_each_are_no_table(run):
    lines = [f"We liked the {word}, but not the price." for word in TOPICS[next(iter(TOPICS))]]
    Path("notes.txt").write_text("\n".join(lines))
    assert sfumato.read_table("notes.txt")["text"].tolist() == lines


@pytest.mark.parametrize(
    ("header", "line", "columns"),
    [
        ("comment", '"it was {}"', ["comment"]),
        ("id\tcomment", "7\tit was {}", ["id", "comment"]),
        ("id,comment", '7,"it was, {}"', ["id", "comment"]),
        ("id, How was it?", "7, it was all very good.", ["id", "How was it?"]),
        ("id, Tell us why.", "7, it was all very good.", ["id", "Tell us why."]),
        ("a b c d", "red big old new", ["a", "b", "c", "d"]),
        ("Our poll\nof last May\n\nid;comment", "7;it was {}", ["id", "comment"]),
    ],
)
def test_a_table_in_a_text_file_stays_a_table(run, header, line, columns):
    rows = [line.format("good, or " * n + "very bad") for n in range(1, 5)]
    Path("table.txt").write_text("\n".join([header, *rows]))
    assert list(sfumato.read_table("table.txt")) == columns


def test_a_table_that_is_lined_up_with_blanks_is_no_prose(run):
    cities = np.resize(["New York", "Boston", "Salt Lake City"], 30)
    table = pd.DataFrame({"city": cities, "kind": "a small dark blue house", "x": np.arange(30)})
    Path("aligned.txt").write_text(table.to_string(index=False))
    with pytest.raises(ValueError, match="lined up with blanks"):
        sfumato.read_table("aligned.txt")
    assert sfumato.read_table("aligned.txt", separator=",").shape == (30, 1)
