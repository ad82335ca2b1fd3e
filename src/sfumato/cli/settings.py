"""From the options of `sfumato fit` to an estimator's parameters."""

import difflib
import json
from typing import Any

import numpy as np

import sfumato
from sfumato.cli.arguments import (
    ESTIMATORS,
    FitArguments,
    RunArguments,
)
from sfumato.columns.column import Reason
from sfumato.columns.encoded import EncodedTable
from sfumato.columns.options import ColumnOptions
from sfumato.estimators.parameters import check_parameters
from sfumato.wording import listed

_COLUMN_PARAMETERS = {"basis", "ignore", "keep", "categorical", "ordinal", "verbose"}


def estimator_for(settings: FitArguments, run: RunArguments, numbers: list[int]) -> Any:
    model = getattr(sfumato, ESTIMATORS[settings.method])()
    n_clusters = numbers[0] if numbers else _value(settings.clusters)
    given = {"n_clusters": n_clusters, "random_state": settings.seed}
    optional = {"m": settings.m and _value(settings.m), "n_jobs": run.jobs}
    optional["center_rows"] = settings.center_rows or None
    optional["device"] = None if run.device == "cpu" else run.device
    given |= {name: value for name, value in optional.items() if value is not None}
    for entry in settings.set or ():
        name, equals, text = entry.partition("=")
        if not equals:
            raise ValueError(f"--set is {entry!r}; write it as NAME=VALUE, such as kernel=rbf.")
        given[name.strip().replace("-", "_")] = _value(text)
    known = sorted(model.get_params().keys() - _COLUMN_PARAMETERS)
    for name in given.keys() - known:
        close = difflib.get_close_matches(name, known) or known
        raise ValueError(
            f"--method {settings.method} has no setting {name!r}. It has {listed(close, 30)}."
        )
    if given.get("kernel") == "precomputed":
        raise ValueError("A precomputed kernel is for the Python library; choose another kernel.")
    check_parameters(model.set_params(**given))
    return model


def _value(text: str) -> Any:
    """A number, a list or a dict in JSON, none, or else the text itself."""
    try:
        return json.loads(text)
    except ValueError:
        return None if text.lower() == "none" else text


def column_parameters(model: Any, options: ColumnOptions, table: EncodedTable) -> dict[str, Any]:
    """What would make the saved estimator choose the same columns in a fit of its own."""
    reasons = table.columns.reasons
    unasked = (Reason.USED, Reason.DESCRIBED, Reason.EMPTY, Reason.CONSTANT)
    if "keep" in model.get_params():  # it finds identifiers and free text by itself
        ignore = [*(options.ignore or ()), *(options.ids or ()), *(options.weight or ())]
        given = {"ignore": list(dict.fromkeys(ignore)) or None, "keep": options.keep}
    else:
        left_out = np.flatnonzero(~np.isin(reasons, unasked)).tolist()
        given = {"ignore": list(map(table.columns.name, left_out)) or None}
    return given | {"basis": options.basis, "categorical": options.categorical}
