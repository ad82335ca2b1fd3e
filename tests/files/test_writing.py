import csv
import errno
import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from sfumato.files.writing import refuse_overwriting, replacing, replacing_together, write_table

TABLE = pd.DataFrame({"id": ["007", "a,b", 'say "hi"'], "cluster": [0, 1, 0], "m": [0.5, 1, 0.25]})


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_chunks_give_the_whole_table(tmp_path, name):
    write_table(iter([TABLE[:0], TABLE[:1], TABLE[1:1], TABLE[1:]]), tmp_path / name)
    if name.endswith("parquet"):
        written = pd.read_parquet(tmp_path / name)
    else:
        written = pd.read_csv(tmp_path / name, sep="\t" if "tsv" in name else ",")
    assert_frame_equal(written, TABLE)
    assert os.listdir(tmp_path) == [name]


def test_formulas_stay_text(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx"]
    harmless = ["-12", "+4915112345678", "<script>", "$10_$20", "a;=1"]
    write_table(pd.DataFrame({"=name": pd.Categorical(formulas + harmless)}), tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=name", *("'" + formula for formula in formulas), *harmless]
    assert '"a;=1"' in (tmp_path / "out.csv").read_text()


def test_ids_with_missing_values_keep_their_digits(tmp_path):
    write_table(pd.DataFrame({"id": [12345678901234, None], "n": [1, 2]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id,n\n12345678901234,1\n,2\n"


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_interrupted_writing_leaves_the_earlier_file(tmp_path, error):
    def chunks():
        yield TABLE
        raise error

    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(type(error)):
        write_table(chunks(), tmp_path / "out.csv")
    assert os.listdir(tmp_path) == ["out.csv"]
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_replacing_keeps_permissions_and_links(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with replacing(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_output_that_is_the_input_under_another_name(tmp_path):
    (tmp_path / "in.csv").touch()
    (tmp_path / "alias.csv").symlink_to(tmp_path / "in.csv")
    with pytest.raises(ValueError, match="also an input"):
        refuse_overwriting([tmp_path / "in.csv"], [tmp_path / "new.csv", tmp_path / "alias.csv"])


@pytest.mark.parametrize(("name", "message"), [("x.xlsx", "use .csv"), ("no/x.csv", "not exist")])
def test_bad_output_paths(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        write_table(TABLE, tmp_path / name)


def write_run(folder, text, names="abc", stale=()):
    paths, stale = [folder / name for name in names], [folder / name for name in stale]
    with replacing_together(paths, stale) as temporaries:
        for temporary in temporaries:
            temporary.write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_later_run_takes_away_what_it_does_not_write(tmp_path):
    write_run(tmp_path, "first")
    write_run(tmp_path, "second", "ab", stale="cd")
    assert contents(tmp_path) == {"a": "second", "b": "second"}


@pytest.mark.parametrize("error", [PermissionError(errno.EACCES, "In use"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", range(6))
def test_a_locked_file_leaves_the_whole_earlier_run(tmp_path, monkeypatch, step, error):
    write_run(tmp_path, "first")
    replace, steps = Path.replace, itertools.count()

    def failing(source, target):
        if next(steps) == step:
            raise error
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(type(error)):
        write_run(tmp_path, "second", "dab", stale="c")
    assert contents(tmp_path) == dict.fromkeys("abc", "first")


@pytest.mark.skipif(sys.platform == "win32", reason="folders cannot be locked")
def test_runs_that_end_at_once_do_not_mix(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            list(pool.map(lambda text: write_run(tmp_path, text), "wxyz"))
            assert sorted(written := contents(tmp_path)) == ["a", "b", "c"]
            assert len(set(written.values())) == 1


def test_termination_while_writing_leaves_no_temporary_file(tmp_path):
    write_run(tmp_path, "first", "a")
    script = (
        "import signal, sys; from sfumato.files.writing import replacing\n"
        "with replacing(sys.argv[1]): signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a"]).returncode == 143
    assert contents(tmp_path) == {"a": "first"}
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_read_only_file_is_not_replaced(tmp_path):
    write_run(tmp_path, "first")
    (tmp_path / "b").chmod(0o444)
    with pytest.raises(PermissionError):
        write_run(tmp_path, "second")
    assert contents(tmp_path) == dict.fromkeys("abc", "first")
