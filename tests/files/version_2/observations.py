"""What a model says through its public names, as plain values. `make.py` and the tests share it."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import sfumato
from sfumato.files.reading import reading_of

INPUTS = Path(__file__).parent / "inputs"
# A model's name starts with its input. These inputs go through `read_table`.
FILES = {
    "survey": "survey_later.csv",
    "ratings": "ratings_later.csv",
    "german": "german_later.csv",
    "workbook": "workbook_later.xlsx",
    "spss": "spss_later.sav",
    "plink": "plink_later.bed",
    "loci": "loci_later.csv",
    "reviews": "reviews_later.csv",
}
ATTRIBUTES = """
    cluster_centers_ cluster_names_ training_sizes_ training_counts_ n_clusters_ m_ scale_ kernel_
    gamma_ rank_ smoothing_ distribution_ objective_ n_iter_ converged_ search_history_
    ignored_columns_ described_columns_ n_features_in_ feature_names_in_ k_scores_ structure_
    has_structure_ feature_weights_ profiles_ known_labels_ log_likelihood_ class_shares_ bic_
    delta_ eigenvalues_ n_neighbors_ feature_importances_ answer_centres_
    columns questions hit_rate margin hit_rates segments
""".split()  # noqa: SIM905


def plain(value):
    """JSON's types only, so that no version of pandas or NumPy shows."""
    if isinstance(value, pd.DataFrame):
        cells = [plain(column.tolist()) for _, column in value.items()]
        return {"index": plain(value.index), "columns": plain(value.columns), "cells": cells}
    if isinstance(value, pd.Series):
        return {"index": plain(value.index), "cells": plain(value.tolist())}
    if sparse.issparse(value):
        return plain(value.toarray())
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if pd.isna(value):
        return None
    return pd.Timestamp(value).round("s").isoformat() if isinstance(value, datetime.date) else value


def frame_of(path):
    """A frame as a user builds it, with dtypes that no CSV file has."""
    frame = pd.read_csv(path, parse_dates=["Joined"])
    return frame.astype({"Size": pd.CategoricalDtype(["S", "M", "L"], True), "Member": bool})


def later_rows(name, model):
    source = name.partition("-")[0]
    if source in FILES:
        return sfumato.read_table(INPUTS / FILES[source], like=model)
    if source == "frame":
        return frame_of(INPUTS / "frame_later.csv")
    if source == "strings":
        return pd.read_csv(INPUTS / FILES["reviews"])["Review"].tolist()
    with np.load(INPUTS / "matrices_later.npz") as matrices:
        if source == "products":
            return matrices[source], matrices["products_diagonal"]
        if source == "numbered":
            return pd.DataFrame(matrices["points"], columns=[10, 20, 30, 40])
        rows = matrices[source]
    return sparse.csr_array(rows) if source in ("counts", "shares") else rows


def scores(name, model):
    rows = later_rows(name, model)
    if isinstance(model, sfumato.ReliefF):
        return plain({"transform": model.transform(rows), "names": model.get_feature_names_out()})
    # Not `predict`: a blank row is a tie, which rounding breaks.
    methods = "predict_proba", "score_samples", "score"
    if not hasattr(model, "get_params"):  # a short form
        methods = methods[:1]
    return plain({method: getattr(model, method)(rows) for method in methods})


def attributes(name, model):
    found = {key: getattr(model, key) for key in ATTRIBUTES if hasattr(model, key)}
    parameters = model.get_params() if hasattr(model, "get_params") else {}
    return plain({"class": type(model).__name__} | found | parameters)


def reading(name, model):
    """How the model would have a file read, and what then comes of the later file."""
    found = {"of the model": _decisions(reading_of(model))}
    if name.partition("-")[0] in FILES:
        table = later_rows(name, model)
        frame = table if isinstance(table, pd.DataFrame) else table.to_frame()
        found["of the later file"] = _decisions(reading_of(table))
        found["types"] = [_type_of(dtype) for dtype in frame.dtypes]
        found["table"] = frame
    return plain(found)


def _decisions(reading):
    if reading is None:
        return None
    columns = {
        name: [column.kind, column.levels, column.unit, column.missing]
        for name, column in reading.columns.items()
    }
    return {"summary": reading.summary(), "columns": columns}


def _type_of(dtype):
    if isinstance(dtype, pd.CategoricalDtype):
        return ["ordered" if dtype.ordered else "category", dtype.categories]
    return "number" if dtype.kind in "biuf" else "date" if dtype.kind == "M" else "text"


PARTS = {"scores": scores, "attributes": attributes, "reading": reading}
