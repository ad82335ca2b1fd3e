"""Files of format version 2 say what they said when release 0.2.0 wrote them."""

import gzip
import json
import runpy
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import sfumato

FOLDER = Path(__file__).parent / "version_2"
PARTS = runpy.run_path(str(FOLDER / "observations.py"))["PARTS"]
EXPECTED = json.loads(gzip.decompress((FOLDER / "expected.json.gz").read_bytes()))

pytestmark = pytest.mark.filterwarnings("ignore::sfumato.UnseenLevelsWarning")


def stored(name):
    """The header and the arrays, read as docs/model-file.md describes them."""
    with np.load(FOLDER / "models" / f"{name}.npz") as members:
        return json.loads(members["header"].tobytes()), dict(members)


def tolerance_of(name):
    header, _ = stored(name)
    if (header.get("columns") or {}).get("arithmetic") == "float32":
        return 1e-4
    # A row's proportions are found by iteration, and move by 1e-8 on another processor.
    return 1e-6 if header.get("estimator") == "Admixture" else 1e-9


def differences(found, expected, tolerance, place=""):
    if isinstance(expected, dict) and isinstance(found, dict) and found.keys() == expected.keys():
        for key in expected:
            yield from differences(found[key], expected[key], tolerance, f"{place}[{key!r}]")
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        for n, pair in enumerate(zip(found, expected, strict=True)):
            yield from differences(*pair, tolerance, f"{place}[{n}]")
    elif found != expected and not (
        isinstance(expected, float) and found == pytest.approx(expected, tolerance, tolerance)
    ):
        yield f"{place} is {found!r}, and was {expected!r}"


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("name", EXPECTED)
def test_old_results(name, part, saved_again, tmp_path):
    model = sfumato.load(FOLDER / "models" / f"{name}.npz")
    if saved_again:
        sfumato.save(model, tmp_path / "model.npz")
        model = sfumato.load(tmp_path / "model.npz")
    found, expected = PARTS[part](name, model), EXPECTED[name][part]
    if (reading := expected.get("of the model")) and reading["summary"] == "parquet":
        # No model here is of a Parquet file, but 0.2.0 called every frame one.
        expected = expected | {"of the model": reading | {"summary": "frame"}}
    # A later release may add attributes and parameters.
    found = {key: found[key] for key in found.keys() & expected.keys()}
    assert found.keys() == expected.keys()
    assert list(differences(found, expected, tolerance_of(name))) == []


def test_every_file_has_version_2_and_its_results():
    names = {path.stem for path in (FOLDER / "models").glob("*.npz")}
    assert names == EXPECTED.keys()
    assert {stored(name)[0]["version"] for name in names} == {2}


# All that release 0.2.0 could write. A key counts only where it holds something.
EVERY = {
    "estimator": "WeightedKernelFCM, Admixture, LatentClass, FCM, KernelFCM, IKFCM, PFCM, "
    "IntuitionisticFCM, FuzzyKModes, GustafsonKessel, NJWSpectral, ReliefF",
    "family": "fuzzy, intuitionistic, possibilistic, modes, gaussian kernel, shaped, multinomial, "
    "latent classes, round normal, shaped normal, admixed genotypes, admixed topics, "
    "admixed levels",
    "transform": "logarithm, levels, alleles, empty documents, projection, discriminants, "
    "kernel map, precomputed kernel map, spectral map",
    "kernel": "linear, rbf, poly, tanimoto",
    "stored rows": "numbers, entries, choices",
    "columns": "names, kinds, roles, reasons, levels, centre, factor, missing_share, ranges, "
    "missing_marks, units, recodes, bounds, withheld, options, questions, documents, features, "
    "described_features, centring, chosen_by, scale, sparse, shares, arithmetic, results, file",
    "kinds": "number, date, ordered, category, tick, text",
    "roles": "basis, described, id, weight, left out",
    "reasons": "used, ignored on request, empty, constant, identifier, timestamp, "
    "identifier or free text, row weights, survey tool's own, personal details, "
    "postcode or seed, likely a survey weight, described",
    "scale": "standard, range, tfidf, presence, None",
    "arithmetic": "float32, float64",
    "results": "float32, float64",
    "questions": "boxes, skipped, denied",
    "file": "format, encoding, separator, sheet, header_rows, decimal, date_order, epoch, read_as",
    "format": "csv, xlsx, spss, plink",
    "short_form": "columns, scorecard, table, validation, segments",
    "marked values": "array, tuple, dict, objects, float, timestamp, csr, series, frame",
}


def filled(record):
    return {key for key, value in record.items() if value not in (None, False, [], {})}


def marks_in(tree):
    if isinstance(tree, dict):
        if len(tree) == 1:
            yield from tree.keys() & EVERY["marked values"].split(", ")
        tree = list(tree.values())
    for item in tree if isinstance(tree, list) else ():
        yield from marks_in(item)


@pytest.fixture(scope="module")
def held():
    found = defaultdict(set)
    for header, arrays in map(stored, EXPECTED):
        found["marked values"].update(marks_in(header))
        if form := header.get("short_form"):
            found["short_form"] |= filled(form)
            continue
        found["estimator"].add(header["estimator"])
        found["attributes"] |= filled(header["attributes"])
        if family := header["family"]:
            found["family"].add(family["kind"])
        for step in header["transforms"]:
            found["transform"].add(step["kind"])
            if step["kind"] == "kernel map":
                found["kernel"].add(step["kernel"])
                found["stored rows"] |= {part["kind"] for part in step["landmarks"]["parts"]}
        if not (columns := header["columns"]):
            continue
        found["columns"] |= filled(columns)
        for key in "kinds", "roles", "reasons":
            codes = arrays[columns[key]["codes"]["array"]]
            found[key] |= {columns[key]["words"][code] for code in codes}
        for key in "scale", "arithmetic", "results":
            found[key].add(str(columns[key]))
        found["questions"].update(*map(filled, columns["questions"]))
        if file := columns["file"]:
            found["file"] |= filled(file)
            found["format"].add(file["format"])
    return found


@pytest.mark.parametrize("what", EVERY)
def test_the_files_hold_every_part(held, what):
    assert held[what] == set(EVERY[what].split(", "))


def test_the_files_hold_the_attributes_that_few_models_have(held):
    assert held["attributes"] >= {"cluster_names_", "answer_centres_", "known_labels_", "k_scores_"}
