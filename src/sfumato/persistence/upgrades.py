"""The content of a version 1 model file, as version 2 would have it.

Version 1 held a tree of objects, each `{"state": [class name, fields]}`. This module knows those
only as data, and imports no live class, so that nothing else has to remember them.
"""

import json
import math
from typing import Any

import numpy as np

Record = dict[str, Any]

# Version 1 numbered the first four kinds, and these reasons.
_KINDS = ["number", "date", "ordered", "category", "tick", "text"]
_REASONS = [
    "used", "ignored on request", "empty", "constant", "identifier", "timestamp",
    "identifier or free text",
]  # fmt: skip
_ROLES = ["basis", "id", "left out"]


def upgraded(content: Record) -> Record:
    """`content` is the header with its arrays in place."""
    attributes = _plain(content["fitted"])
    schema, model = attributes.pop("schema_", None), attributes.pop("model_", None)
    reading = json.loads(attributes.pop("reading_", None) or "null")
    if model is not None:
        attributes["converged_"] = attributes["n_iter_"] < content["parameters"]["max_iter"]
    if "has_structure_" in attributes:  # version 1 did not test for distinct groups
        verdicts = {True: "continuum", False: "none", None: None}
        attributes["structure_"] = verdicts[attributes["has_structure_"]]
    return {
        "estimator": content["estimator"],
        "parameters": content["parameters"],
        "attributes": attributes,
        "columns": schema and _columns(schema, reading),
        "transforms": _transforms(model["embedding"]) if model else [],
        "family": model and _family(model),
    }


def _plain(fields: Record) -> Record:
    """Objects become records, with their class's name under "class"."""

    def plain(value: Any) -> Any:
        if (
            isinstance(value, dict)
            and value.keys() == {"state"}
            and isinstance(value["state"], list)
        ):
            return {"class": value["state"][0], **_plain(value["state"][1])}
        return list(map(plain, value)) if isinstance(value, tuple) else value

    return {name: plain(value) for name, value in fields.items()}


def _fields(record: Record, *names: str, **renamed: str) -> Record:
    return {
        name: record[old] for name, old in (dict(zip(names, names, strict=True)) | renamed).items()
    }


def _columns(schema: Record, reading: Record | None) -> Record:
    """Version 1 described each column twice: as the fit saw it, and as its file was read."""
    starts, labels = schema["vocabulary"]["starts"], schema["vocabulary"]["labels"]
    names, kinds, reasons = schema["names"] or (), schema["kinds"].copy(), schema["reasons"]
    as_read = dict(reading["columns"]) if reading and names else {}
    missing_marks, read_as = {}, {}
    for column, name in enumerate(names):
        if (read := as_read.pop(name, None)) is None or reasons[column]:
            continue
        kind, levels, _, _, marks = read
        if kind in ("tick", "text") and _KINDS[kinds[column]] == "category":
            kinds[column] = _KINDS.index(kind)
        has_other_levels = kind != "tick" and levels != list(labels[slice(*starts[column:][:2])])
        if kind != _KINDS[kinds[column]] or (has_other_levels and kind != "text"):
            read_as[name] = {"kind": kind, "levels": levels}
        if marks:
            missing_marks[column] = marks
    read_as |= {name: {"kind": "text", "levels": []} for name in as_read}
    return {
        **_fields(schema, "names", "missing_share", "centre", "factor", "scale", "sparse"),
        "kinds": {"words": _KINDS, "codes": kinds},
        "roles": {"words": _ROLES, "codes": _roles(schema, reading["ids"] if reading else None)},
        "reasons": {"words": _REASONS, "codes": reasons},
        "levels": {"counts": np.diff(starts), "labels": labels},
        "missing_marks": missing_marks,
        "units": {},
        "recodes": {},
        "bounds": {},
        "options": {},
        "questions": [],
        "withheld": {},
        "ranges": None,
        "shares": False,
        "features": _fields(schema["features"], "extent", "mean", "variance", "origin", "presence"),
        "arithmetic": "float32" if schema["single_precision"] else "float64",
        "results": "float32" if schema["float32_input"] else "float64",
        "file": reading and reading | {"read_as": read_as, "epoch": None},
    }


def _roles(schema: Record, ids: list[str] | None) -> np.ndarray:
    """The command line listed the ID columns. For other models they went by the reason."""
    reasons = schema["reasons"]
    is_id = np.array([reason.startswith("identifier") for reason in _REASONS])[reasons]
    if ids is not None:
        is_id = np.array([name in ids for name in schema["names"]])
    return np.where(reasons == 0, 0, np.where(is_id, 1, 2))


def _transforms(step: Record | None) -> list[Record]:
    if step is None:
        return []
    if step["class"] != "LowRankMap":
        return [_MAPS[step["class"]](step)]
    features, before = step["space"]["features"], step["before"]
    projection = _fields(step, "axes", "radius") | _fields(features, "mean", "variance")
    if before is not None and before["class"] == "Bends":
        earlier = [{"kind": "logarithm", "curvature": before["curvature"][: len(features["mean"])]}]
    else:
        earlier = _transforms(before)
    return [*earlier, {"kind": "projection", **projection}]


def _kernel_map(step: Record) -> Record:
    return {
        "kind": "kernel map",
        **_fields(step["kernel"], "gamma", "degree", "coef0", kernel="kind"),
        "feature_weights": step["kernel"]["space"]["weights"],
        "landmarks": _rows(step["landmarks"]),
        "basis": step["basis"],
    }


def _precomputed_map(step: Record) -> Record:
    fields = _fields(step, "basis", "unit_diagonal", landmarks="columns")
    return {"kind": "precomputed kernel map", **fields}


def _spectral_map(step: Record) -> Record:
    graph, nodes = step["graph"], step["graph"]["nodes"]
    return {
        "kind": "spectral map",
        **_fields(graph, "gamma", "adaptive", "sharpness"),
        **_fields(nodes, "n_neighbors", "n_near"),
        "nodes": _rows(nodes["rows"]),
        "coordinates": step["values"],
    }


_MAPS = {"KernelMap": _kernel_map, "PrecomputedMap": _precomputed_map, "SpectralMap": _spectral_map}


def _rows(matrix: Record) -> Record:
    return _fields(matrix, "has_gaps", "weights") | {"parts": list(map(_part, matrix["blocks"]))}


def _part(block: Record) -> Record:
    part = _fields(block, "features", "values")
    if block["class"] == "Dense":
        return {"kind": "numbers", **part}
    if block["class"] == "Sparse":
        return {"kind": "entries", "row_starts": block["row_starts"], **part}
    n_choices = np.diff(block["packed"]["slot_starts"])
    chosen = _unpacked(block["packed"]["words"], block["packed"]["group_starts"], n_choices)
    return {"kind": "choices", "chosen": chosen, "n_choices": n_choices, **part}


def _unpacked(words: np.ndarray, group_starts: np.ndarray, n_choices: np.ndarray) -> np.ndarray:
    """A word held eight groups of columns, a byte each, whose digits were the columns' choices."""
    chosen = np.zeros((len(n_choices), words.shape[1]), np.uint8)
    for group in range(len(group_starts) - 1):
        digits = (words[group // 8] >> np.uint64(8 * (group % 8))).astype(np.uint8).astype(int)
        for column in range(group_starts[group], group_starts[group + 1]):
            digits, chosen[column] = np.divmod(digits, n_choices[column])
    return chosen


def _family(model: Record) -> Record:
    space, rule = model["space"], model["rule"]
    family = {"kind": "fuzzy", "fuzzifier": rule["m"], "feature_weights": space["weights"]}
    if rule["class"] == "Intuitionistic":
        family |= {"kind": "intuitionistic", "alpha": rule["alpha"]}
    elif rule["class"] == "Possibilistic":
        family |= {"kind": "possibilistic"} | _fields(
            rule, membership_weight="a", typicality_weight="b", typicality_fuzzifier="eta",
            cluster_scales="scales",
        )  # fmt: skip
    elif space["class"] == "Modes":
        family |= {"kind": "modes", "presence_only": space["binary"]}
    elif space["class"] == "GaussianInput":
        noise = rule.get("delta", math.inf)
        family |= {"kind": "gaussian kernel", "gamma": space["gamma"], "noise_distance": noise}
    return family | _fields(model, "prototypes", "centres") | {"typicality": _typicality(model)}


def _typicality(model: Record) -> Record:
    if (judge := model["judge"]) is None:
        usual = model.get("usual_reach", model["usual_distance"])
        return {"usual_distance": usual, "in_table": None}
    in_table = _fields(judge["space"], feature_weights="weights", gap_cost="gap_share")
    return {"usual_distance": judge["usual_distance"], "in_table": in_table}
