from pathlib import Path

import numpy as np
import pandas as pd

import sfumato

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
    roles = {own["name"]: own["role"] for own in columns["columns"]}
    assert roles == {"file": "id", "folder": "described", "text": "basis", "title": "basis"}
    refusal = run("fit", "mail.csv", "--text", "text", "--basis", "text", "--basis", "folder")
    assert refusal.code and "cannot be clustered together" in refusal.err


def test_tables_with_a_readme_are_no_documents(run):
    Path("parts").mkdir()
    for name in "README.md", "LICENSE", "notes.txt":
        Path("parts", name).write_text("Some words")
    pd.DataFrame({"a": [1.5, 2, 4]}).to_csv("parts/one.csv", index=False)
    assert not sfumato.files.listing.is_text_folder("parts")
