"""Soft clustering for high-dimensional discrete data."""

import os
from importlib import import_module
from typing import Any

__version__ = "0.3.0.dev0"

# joblib and Dask set this in their workers, to each one's share of the cores. It is read now and
# not on first use, because a local Dask cluster also sets it in the process that starts it.
_OMP_NUM_THREADS = os.environ.get("OMP_NUM_THREADS", "")

# Names load on first use, so that `sfumato --help` pays for neither Numba nor scikit-learn.
_HOMES = {
    "FCM": "sfumato.estimators.fcm",
    "PFCM": "sfumato.estimators.fcm",
    "IntuitionisticFCM": "sfumato.estimators.fcm",
    "FuzzyKModes": "sfumato.estimators.fcm",
    "LatentClass": "sfumato.estimators.latent_class",
    "Admixture": "sfumato.estimators.admixture",
    "GustafsonKessel": "sfumato.estimators.gustafson_kessel",
    "KernelFCM": "sfumato.estimators.kernel",
    "IKFCM": "sfumato.estimators.kernel",
    "WeightedKernelFCM": "sfumato.estimators.weighted",
    "NJWSpectral": "sfumato.estimators.spectral",
    "ReliefF": "sfumato.estimators.relieff",
    "CollapseWarning": "sfumato.estimators.warnings",
    "NoStructureWarning": "sfumato.estimators.warnings",
    "ChangedColumnsWarning": "sfumato.estimators.warnings",
    "UnseenLevelsWarning": "sfumato.estimators.warnings",
    "ReadingWarning": "sfumato.files.reading",
    "codebook": "sfumato.analysis.codebook",
    "load": "sfumato.persistence.model_file",
    "save": "sfumato.persistence.model_file",
    "read_partitions": "sfumato.files.pieces.partitioned",
    "aggregate": "sfumato.files.aggregation",
    "read_table": "sfumato.files.reader",
    "describe": "sfumato.analysis.describe.description",
    "name_clusters": "sfumato.analysis.names",
    "split_cluster": "sfumato.analysis.steering",
    "merge_clusters": "sfumato.analysis.steering",
    "stability": "sfumato.analysis.resampling.stability",
    "compare": "sfumato.analysis.resampling.compare",
    "shorten": "sfumato.analysis.short_form.shorten",
    "crosstabs": "sfumato.report.crosstabs",
    "estimates": "sfumato.analysis.inference.estimates",
    "relate": "sfumato.analysis.inference.three_step",
    "track": "sfumato.analysis.track",
    "explain": "sfumato.analysis.explain",
    "html_report": "sfumato.report",
}
_MODULES = ("datasets", "metrics", "plot", "report")

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in _MODULES:
        return import_module(f"sfumato.{name}")
    raise AttributeError(f"module 'sfumato' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
