"""The report's footer: Python code that repeats the fit, the values used, and the versions."""

from importlib.metadata import version
from typing import Any

import sfumato
from sfumato.analysis import formatting
from sfumato.analysis.admixture.sources import gives_proportions
from sfumato.columns.codebook import Role
from sfumato.estimators.inputs import is_precomputed

_RUNTIME_PARAMETERS = {"verbose", "n_jobs"}
_LONGEST_VALUE = 2000
_FITTED_VALUES = {
    "n_clusters_": "clusters",
    "m_": "m",
    "kernel_": "kernel",
    "gamma_": "gamma",
    "rank_": "rank",
    "smoothing_": "smoothing",
    "scale_": "scale",
    "n_iter_": "iterations",
}


def constructor(model: Any) -> str:
    """Python that builds the estimator. A value too large to print, or a function, is `...`."""
    defaults = type(model)().get_params()
    given = {name: _literal(value) for name, value in model.get_params(deep=False).items()}
    changed = [
        f"{name}={text}"
        for name, text in given.items()
        if name not in _RUNTIME_PARAMETERS and text != _literal(defaults[name])
    ]
    return f"sfumato.{type(model).__name__}({', '.join(changed)})"


def weighted_fit(model: Any) -> str:
    """The `.fit(...)` call that passes the model's weight column, or nothing if it has none."""
    weights = [] if is_precomputed(model) else model.columns_.with_role(Role.WEIGHT)
    return "".join(f".fit(table, sample_weight={_literal(name)})" for name in weights)


def _literal(value: Any) -> str:
    """The value as Python source, or `...` if it has no short literal."""
    text = repr(value.tolist() if hasattr(value, "tolist") else value)
    is_plain = isinstance(value, str | int | float | list | tuple | dict | range | None)
    return text if (is_plain or hasattr(value, "tolist")) and len(text) <= _LONGEST_VALUE else "..."


def values_used(model: Any) -> dict[str, str]:
    """The values that the fit chose or was given, by label, as the report's footer lists them."""
    values = {label: getattr(model, name, None) for name, label in _FITTED_VALUES.items()}
    if gives_proportions(model):
        values = {"sources": model.n_clusters_, "distribution": model.distribution_}
        values |= {"log-likelihood": f"{model.log_likelihood_:,.1f}", "iterations": model.n_iter_}
    return {label: _value_text(value) for label, value in values.items() if value is not None}


def _value_text(value: Any) -> str:
    if callable(value):
        return "a function"
    return f"{value:.4g}" if isinstance(value, float) else formatting.shortened(value)


def versions() -> str:
    others = [f"{name} {version(name)}" for name in ("numpy", "numba", "pandas")]
    return ", ".join([f"sfumato {sfumato.__version__}", *others])
