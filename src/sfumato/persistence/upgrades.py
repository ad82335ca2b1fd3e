"""Upgrade the content of an older model file, one version at a time.

Version 1 held a tree of objects, each `{"state": [class name, fields]}`. This module treats them
as plain data and imports none of the library's classes, so those are free to change. The quoted
names below are keys of the formats, and must stay as they are.
"""

import json
import math
from typing import Any

import numpy as np

Record = dict[str, Any]

# Version 1 stored indices into `_REASONS`, and into the first four of `_KINDS`.
_KINDS = ["number", "date", "ordered", "category", "tick", "text"]
_REASONS = [
    "used", "ignored on request", "empty", "constant", "identifier", "timestamp",
    "identifier or free text",
]  # fmt: skip
_ROLES = ["basis", "id", "left out"]


def upgraded(content: Record) -> Record:
    """Return `content`, a decoded header of any version, in the layout of the latest."""
    for upgrade in (upgrade_version_1, upgrade_version_2)[content["version"] - 1 :]:
        content = upgrade(content)
    return content


def upgrade_version_2(content: Record) -> Record:
    """Version 3 added what a user's codebook can say, and which columns are ratings."""
    if columns := content.get("short_form", content)["columns"]:
        columns |= {
            "relabelled": {},
            "labels": {},
            "question_titles": {},
            "kept_codes": {},
            "is_rating": None,
        }
    return content


def upgrade_version_1(content: Record) -> Record:
    """Return `content`, a decoded version 1 header, in the layout of version 2."""
    attributes = _unwrap_objects(content["fitted"])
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


def _unwrap_objects(fields: Record) -> Record:
    """Turn each stored object into a dict of its fields, with its class's name under "class"."""

    def unwrap(value: Any) -> Any:
        if (
            isinstance(value, dict)
            and value.keys() == {"state"}
            and isinstance(value["state"], list)
        ):
            return {"class": value["state"][0], **_unwrap_objects(value["state"][1])}
        return list(map(unwrap, value)) if isinstance(value, tuple) else value

    return {name: unwrap(value) for name, value in fields.items()}


def _pick(record: Record, *names: str, **renamed: str) -> Record:
    """Copy the fields `names` of `record`, and those given as `new_name="old_name"`."""
    kept = {name: record[name] for name in names}
    return kept | {name: record[old] for name, old in renamed.items()}


def _columns(schema: Record, reading: Record | None) -> Record:
    """Merge version 1's two records of the columns: the fit's `schema` and the file's `reading`."""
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
        **_pick(schema, "names", "missing_share", "centre", "factor", "scale", "sparse"),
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
        "features": _pick(schema["features"], "extent", "mean", "variance", "origin", "presence"),
        "arithmetic": "float32" if schema["single_precision"] else "float64",
        "results": "float32" if schema["float32_input"] else "float64",
        "file": reading and reading | {"read_as": read_as, "epoch": None},
    }


def _roles(schema: Record, ids: list[str] | None) -> np.ndarray:
    """The role code of each column. Without `ids`, the columns left out as identifiers are IDs."""
    reasons = schema["reasons"]
    is_id = np.array([reason.startswith("identifier") for reason in _REASONS])[reasons]
    if ids is not None:
        is_id = np.array([name in ids for name in schema["names"]])
    return np.where(reasons == 0, 0, np.where(is_id, 1, 2))


def _transforms(step: Record | None) -> list[Record]:
    """Flatten the nested embedding of version 1 into a list of transforms."""
    if step is None:
        return []
    if step["class"] != "LowRankMap":
        return [_MAP_UPGRADES[step["class"]](step)]
    features, before = step["space"]["features"], step["before"]
    projection = _pick(step, "axes", "radius") | _pick(features, "mean", "variance")
    if before is not None and before["class"] == "Bends":
        earlier = [{"kind": "logarithm", "curvature": before["curvature"][: len(features["mean"])]}]
    else:
        earlier = _transforms(before)
    return [*earlier, {"kind": "projection", **projection}]


def _kernel_map(step: Record) -> Record:
    return {
        "kind": "kernel map",
        **_pick(step["kernel"], "gamma", "degree", "coef0", kernel="kind"),
        "feature_weights": step["kernel"]["space"]["weights"],
        "landmarks": _rows(step["landmarks"]),
        "basis": step["basis"],
    }


def _precomputed_map(step: Record) -> Record:
    fields = _pick(step, "basis", "unit_diagonal", landmarks="columns")
    return {"kind": "precomputed kernel map", **fields}


def _spectral_map(step: Record) -> Record:
    graph, nodes = step["graph"], step["graph"]["nodes"]
    return {
        "kind": "spectral map",
        **_pick(graph, "gamma", "adaptive", "sharpness"),
        **_pick(nodes, "n_neighbors", "n_near"),
        "nodes": _rows(nodes["rows"]),
        "coordinates": step["values"],
    }


_MAP_UPGRADES = {
    "KernelMap": _kernel_map,
    "PrecomputedMap": _precomputed_map,
    "SpectralMap": _spectral_map,
}


def _rows(matrix: Record) -> Record:
    return _pick(matrix, "has_gaps", "weights") | {"parts": list(map(_block, matrix["blocks"]))}


def _block(block: Record) -> Record:
    part = _pick(block, "features", "values")
    if block["class"] == "Dense":
        return {"kind": "numbers", **part}
    if block["class"] == "Sparse":
        return {"kind": "entries", "row_starts": block["row_starts"], **part}
    n_choices = np.diff(block["packed"]["slot_starts"])
    chosen = _unpack_choices(block["packed"]["words"], block["packed"]["group_starts"], n_choices)
    return {"kind": "choices", "chosen": chosen, "n_choices": n_choices, **part}


def _unpack_choices(
    words: np.ndarray, group_starts: np.ndarray, n_choices: np.ndarray
) -> np.ndarray:
    """Unpack bit-packed codes to shape (columns, rows).

    Each 64-bit word held eight groups of columns, one in each byte. A byte was a mixed-radix
    number with a digit for each column of its group.
    """
    chosen = np.zeros((len(n_choices), words.shape[1]), np.uint8)
    for group in range(len(group_starts) - 1):
        digits = (words[group // 8] >> np.uint64(8 * (group % 8))).astype(np.uint8).astype(int)
        for column in range(group_starts[group], group_starts[group + 1]):
            digits, chosen[column] = np.divmod(digits, n_choices[column])
    return chosen


def _family(model: Record) -> Record:
    """Combine the `space` and the membership `rule` of version 1 into a family."""
    space, rule = model["space"], model["rule"]
    family = {"kind": "fuzzy", "fuzzifier": rule["m"], "feature_weights": space["weights"]}
    if rule["class"] == "Intuitionistic":
        family |= {"kind": "intuitionistic", "alpha": rule["alpha"]}
    elif rule["class"] == "Possibilistic":
        family |= {"kind": "possibilistic"} | _pick(
            rule, membership_weight="a", typicality_weight="b", typicality_fuzzifier="eta",
            cluster_scales="scales",
        )  # fmt: skip
    elif space["class"] == "Modes":
        family |= {"kind": "modes", "presence_only": space["binary"]}
    elif space["class"] == "GaussianInput":
        noise = rule.get("delta", math.inf)
        family |= {"kind": "gaussian kernel", "gamma": space["gamma"], "noise_distance": noise}
    return family | _pick(model, "prototypes", "centres") | {"typicality": _typicality(model)}


def _typicality(model: Record) -> Record:
    if (reference := model["judge"]) is None:
        usual = model.get("usual_reach", model["usual_distance"])
        return {"usual_distance": usual, "in_table": None}
    in_table = _pick(reference["space"], feature_weights="weights", gap_cost="gap_share")
    return {"usual_distance": reference["usual_distance"], "in_table": in_table}
