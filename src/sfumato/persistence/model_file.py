"""`save` and `load`: a fitted estimator as one npz file that holds JSON and plain arrays."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

import sfumato
import sfumato.families.nested  # registers the family, which no estimator imports
from sfumato import limits
from sfumato.analysis.names import checked_names
from sfumato.analysis.short_form.form import ShortForm
from sfumato.arrays import Record, require
from sfumato.blocks.features import Features
from sfumato.columns.description import Columns
from sfumato.columns.pipeline import with_blank_covariates
from sfumato.estimators.parameters import check_parameters
from sfumato.estimators.tabular import column_attributes, is_fitted_name
from sfumato.families.base import restore_family
from sfumato.files.writing import PathLike, replacing
from sfumato.model import Model
from sfumato.persistence.columns import record_columns, restore_columns
from sfumato.persistence.json_values import ARRAY_KINDS, JsonEncoder, decode
from sfumato.persistence.short_form import record_short_form, restore_short_form
from sfumato.persistence.upgrades import upgraded
from sfumato.transforms.base import record_transforms, restore_transforms

FORMAT = "sfumato-model"
VERSION = 3
# Results for the training rows are not saved: scoring does not need them, and they may be private.
_PER_ROW = {"labels_", "membership_", "cluster_typicality_", "hesitation_"}
# Parameters that depend on the machine that runs the model; and the codebook, which lists rare
# answers. What it says is saved with the columns.
_NOT_SAVED = {"device", "n_jobs", "verbose", "codebook"}


class _RefusedError(ValueError):
    """A file is refused for a reason other than damage, and the message says which."""


def save(model: Any, path: PathLike) -> None:
    """Write a fitted estimator to `path`, without pickle and without its per-row results.

    Parameters
    ----------
    model : fitted estimator, or the result of `shorten`
        Any of sfumato's, unless its kernel is a function. Some kernel and spectral models hold
        training rows, so treat their files like the data.
    path : path
        An earlier file there is replaced only once the new one is complete.

    Examples
    --------
    >>> import os, tempfile, sfumato
    >>> model = sfumato.FCM(2, random_state=0).fit([[0], [1], [8], [9]])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sfumato.save(model, f"{folder}/model.npz")
    ...     os.listdir(folder)
    ['model.npz']
    """
    with replacing(path) as temporary, temporary.open("wb") as file:
        write_model(model, file)


def load(path: PathLike) -> Any:
    """Read an estimator written by `save`. No code from the file is run.

    Parameters
    ----------
    path : path
        A file of this version of sfumato or of any earlier one.

    Returns
    -------
    model : fitted estimator
        It runs on the CPU with all cores. In place of per-row results such as `labels_`, it has
        `training_counts_`, the rows in each cluster.

    Raises
    ------
    ValueError
        If the file is damaged, altered or of a newer format.

    Examples
    --------
    >>> import tempfile, sfumato
    >>> model = sfumato.FCM(2, random_state=0).fit([[0], [1], [8], [9]])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sfumato.save(model, f"{folder}/model.npz")
    ...     sfumato.load(f"{folder}/model.npz").training_counts_.tolist()
    [2, 2]
    """
    path = Path(path).expanduser()
    with path.open("rb") as file, np.errstate(all="ignore"):
        try:
            return _restore(*read_members(file, path.name))
        except _RefusedError as refusal:
            raise ValueError(str(refusal)) from None
        except Exception as error:  # damaged content can raise anything
            cause = error if isinstance(error, ValueError) else repr(error)
            raise ValueError(
                f"{path.name} is damaged, or is not a sfumato model file: {cause}"
            ) from error


def write_model(model: Any, file: IO[bytes]) -> None:
    """As `save`, to an open binary file."""
    name, encoder = type(model).__name__, JsonEncoder()
    header = {"format": FORMAT, "version": VERSION, "written_by": sfumato.__version__}
    if isinstance(model, ShortForm):
        header["short_form"] = encoder(record_short_form(model))
        return write_members(header, encoder.arrays, file)
    if type(model) is not _estimator_class(name):
        raise ValueError(f"Only sfumato's own estimators can be saved, not a {name}. Use pickle.")
    check_is_fitted(model)
    header["estimator"] = name
    # A model of a precomputed kernel has no columns, and ReliefF has no `model_`.
    columns, fitted = getattr(model, "columns_", None), getattr(model, "model_", None)
    parts = {"parameters": _parameters(model), "attributes": _attributes(model, columns)}
    for part, values in parts.items():
        header[part] = {key: _encode_field(encoder, key, value) for key, value in values.items()}
    header["columns"] = encoder(columns and record_columns(columns))
    header["transforms"] = encoder(record_transforms(fitted.transforms if fitted else ()))
    header["family"] = encoder(fitted and fitted.family.record())
    write_members(header, encoder.arrays, file)


def _estimator_class(name: str) -> Any:
    """The public estimator class called `name`, or None."""
    exported = getattr(sfumato, name) if name in sfumato.__all__ else None
    return exported if hasattr(exported, "get_params") else None


def write_members(header: Mapping[str, Any], arrays: Mapping[str, Any], file: IO[bytes]) -> None:
    """Write the npz archive: the JSON header, the arrays, and a SHA-256 digest of both."""
    members = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}
    np.savez(file, digest=_digest(members), **members)


def _encode_field(encoder: JsonEncoder, name: str, value: Any) -> Any:
    try:
        return encoder(value)
    except ValueError as error:
        raise ValueError(f"Cannot save {name}. {error}") from None


def _parameters(model: Any) -> dict[str, Any]:
    parameters = {k: v for k, v in model.get_params(deep=False).items() if k not in _NOT_SAVED}
    if not isinstance(parameters["random_state"], int | np.integer):
        parameters["random_state"] = None  # a generator's state has changed since the fit
    return parameters


def _attributes(model: Any, columns: Columns | None) -> dict[str, Any]:
    """The fitted attributes to save: not per-row results, nor any that `load` can derive."""
    skipped = {"model_", *_PER_ROW}
    skipped.update(column_attributes(columns) if columns else ())
    fitted = {k: v for k, v in vars(model).items() if is_fitted_name(k) and k not in skipped}
    if isinstance(labels := vars(model).get("labels_"), np.ndarray):
        fitted["training_counts_"] = np.bincount(labels, minlength=model.n_clusters_)
    return fitted


def _digest(members: Mapping[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(members.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return np.frombuffer(digest.digest(), np.uint8)


def read_members(file: IO[bytes], name: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read the header and the arrays, after checking the file's size, version and digest."""
    archive = zipfile.ZipFile(file)
    try:
        limits.check_archive(archive, file.seek(0, 2))
    except ValueError as error:
        raise _RefusedError(f"{name} is too large for a model file. {error}") from None
    if "header.npy" not in archive.namelist():
        raise _RefusedError(f"{name} is not a sfumato model file; `sfumato fit` writes one.")
    file.seek(0)
    members = dict(np.load(file, allow_pickle=False))
    header = json.loads(members["header"].tobytes())
    require(header["format"] == FORMAT and header["version"] >= 1, "format")
    if header["version"] > VERSION:
        raise _RefusedError(
            f"{name} has format version {header['version']}, and this sfumato reads up to "
            f"version {VERSION}. Upgrade sfumato."
        )
    if not np.array_equal(members.pop("digest"), _digest(members)):
        raise ValueError("its content has changed since it was saved.")
    del members["header"]
    require(all(array.dtype.kind in ARRAY_KINDS for array in members.values()), "array types")
    return header, {
        key: array.astype(array.dtype.newbyteorder("="), copy=False)
        for key, array in members.items()
    }


def _restore(header: Record, arrays: dict[str, np.ndarray]) -> Any:
    """Build the estimator or short form that a header describes."""
    content = upgraded(decode(header, arrays))
    if "short_form" in content:
        return restore_short_form(content["short_form"])
    require(cls := _estimator_class(content["estimator"]), "estimator")
    require(not _NOT_SAVED & content["parameters"].keys(), "parameters")
    require(all(map(is_fitted_name, content["attributes"])), "attributes")
    estimator = cls(**content["parameters"])
    vars(estimator).update(content["attributes"])
    if columns := content["columns"] and restore_columns(content["columns"]):
        vars(estimator).update(column_attributes(columns))
    if hasattr(estimator, "predict_proba"):
        estimator.model_ = _restore_model(content, columns, estimator.n_features_in_)
    _validate(estimator, columns)
    return estimator


def _restore_model(content: Record, columns: Columns | None, n_columns: int) -> Model:
    """Rebuild `model_`. Without `columns`, the input is a precomputed kernel `n_columns` wide."""
    require(columns or n_columns <= limits.MAX_COLUMNS, "number of columns")
    encoded = columns.features if columns else Features.plain(n_columns)
    transforms, features = restore_transforms(content["transforms"], encoded)
    return Model(columns, transforms, restore_family(content["family"], features, encoded))


def _validate(model: Any, columns: Columns | None) -> None:
    """Check that the restored parts agree, by scoring one row and by the shapes of attributes.

    Each part has already checked its shapes and indices.
    """
    check_parameters(model)
    if not hasattr(model, "n_clusters_"):  # ReliefF
        require(model.get_support().shape == model.feature_importances_.shape, "scores")
    elif columns is not None:
        shape = 1, columns.n_columns
        row: Any = sparse.csr_array(shape) if columns.sparse else np.full(shape, np.nan)
        row = [""] if columns.documents else row
        row = row if columns.covariates is None else with_blank_covariates(columns, row)
        require(model.predict_proba(row).shape == (1, model.n_clusters_), "number of clusters")
        require(model.score_samples(row).shape == (1,), "typicality")
    if (counts := getattr(model, "training_counts_", None)) is not None:
        require(counts.shape == (model.n_clusters_,) and counts.sum() > 0, "cluster sizes")
    if (names := getattr(model, "cluster_names_", None)) is not None:
        require(checked_names(names, model.n_clusters_) == names, "cluster names")
    if (sizes := getattr(model, "training_sizes_", None)) is not None:
        require(sizes.shape == (3, model.n_clusters_) and np.isfinite(sizes).all(), "cluster sizes")
        require(sizes.min() >= 0 and sizes.sum(axis=1).all(), "cluster sizes")
