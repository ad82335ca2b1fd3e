"""Save and restore the fitted `Columns`. docs/model-file.md explains each key."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sfumato.arrays import Array, Record, require, starts_of, within
from sfumato.blocks.features import Features
from sfumato.columns.codebook import (
    Aggregation,
    Codebook,
    Entry,
    FileInfo,
    Kind,
    MultiSelect,
    Reason,
    Role,
    SkipRule,
    Word,
    positions_by_name,
)
from sfumato.columns.covariates import Covariates
from sfumato.columns.description import Columns, Documents
from sfumato.columns.encoding.centring import with_centring
from sfumato.columns.encoding.vocabulary import Vocabulary
from sfumato.columns.parsing.lists import VECTOR
from sfumato.columns.rules.multiselect import MOST_OPTIONS
from sfumato.columns.subsets import picked_features

_ENUMS: dict[str, type[Word]] = {"kinds": Kind, "roles": Role, "reasons": Reason}
_PER_COLUMN_KEYS = "missing_share", "centre", "factor"
# File key -> field of a codebook `Entry`. Each key holds a dict by column position.
_ENTRY_FIELDS = {
    "missing_marks": "missing",
    "kept_codes": "kept_codes",
    "units": "unit",
    "recodes": "recode",
    "bounds": "bounds",
    "withheld": "n_withheld",
    "relabelled": "relabel",
    "labels": "label",
    "question_titles": "question",
}
_TABLE_KEYS = "scale", "sparse", "shares", "ranges", "is_rating"
_CENTRING_KEYS = "centre", "factor", "ranges"
_FEATURE_KEYS = "extent", "mean", "variance", "origin", "presence"
_FILE_KEYS = "format encoding separator sheet header_rows decimal date_order epoch".split()  # noqa: SIM905
_FLOATS = "float64", "float32"


def record_columns(columns: Columns) -> Record:
    covariates = columns.covariates and columns.covariates.record()
    centring, columns = _record_centring(columns), columns.uncentred
    vocabulary, codebook = columns.vocabulary, columns.codebook
    return {
        "names": columns.names,
        **{
            key: {"words": [member.word for member in enum], "codes": getattr(columns, key)}
            for key, enum in _ENUMS.items()
        },
        "levels": {"counts": np.diff(vocabulary.starts), "labels": vocabulary.labels},
        **{key: columns.by_position(field_name) for key, field_name in _ENTRY_FIELDS.items()},
        **{key: getattr(columns, key) for key in (*_PER_COLUMN_KEYS, *_TABLE_KEYS)},
        "options": {name: split._asdict() for name, split in codebook.multi_selects.items()},
        "documents": columns.documents and columns.documents._asdict(),
        "questions": [rule._asdict() for rule in codebook.skip_rules or ()],
        "features": _record_features(columns.features),
        "described_features": _record_features(columns.described_features),
        "centring": centring,
        "covariates": covariates,
        "chosen_by": list(columns.chosen_by),
        "lift": columns.lift,
        "arithmetic": _FLOATS[columns.single_precision],
        "results": _FLOATS[columns.float32_input],
        "file": _record_file(columns),
    }


def _record_centring(columns: Columns) -> Record | None:
    if not len(centred := columns.centred):
        return None
    features = picked_features([columns.features], columns.used_index[centred])
    numbers = {key: getattr(columns, key)[..., centred] for key in _CENTRING_KEYS}
    return {"columns": centred, **numbers, "features": _record_features(features)}


def _record_features(features: Features | None) -> Record | None:
    return None if features is None else {key: getattr(features, key) for key in _FEATURE_KEYS}


def _record_file(columns: Columns) -> Record | None:
    """The settings with which the training file was read.

    `read_as` lists the columns whose parsed kind or levels differ from the model's. The levels of
    an excluded column are not saved, as they may be personal data.
    """
    file, entries = columns.codebook.file, columns.codebook.entries
    if file.format is None:
        return None
    read_as = {}
    positions = positions_by_name(entries, columns.names).tolist()
    for (name, entry), column in zip(entries.items(), positions, strict=True):
        if column < 0:
            read_as[str(name)] = {"kind": "text", "levels": []}
        elif columns.are_read[column] and entry.from_text and entry.kind is not None:
            used_as = columns.entry(column)
            if (entry.kind, list(entry.levels)) != (used_as.kind, list(used_as.levels)):
                read_as[str(name)] = {"kind": entry.kind.word, "levels": list(entry.levels)}
    others = {"read_as": read_as, "aggregation": file.aggregation and file.aggregation._asdict()}
    return {key: getattr(file, key) for key in _FILE_KEYS} | others


def restore_columns(record: Record) -> Columns:
    """Invert `record_columns`. An inconsistent record raises a ValueError."""
    columns = _restore_centred(record)
    if (covariates := record.get("covariates")) is None:
        return columns
    return replace(columns, covariates=Covariates.restore(covariates, columns.n_columns))


def _restore_centred(record: Record) -> Columns:
    uncentred = _restore_uncentred(record)
    if (centring := record.get("centring")) is None:
        return uncentred
    centred, numbers = centring["columns"], [centring[key] for key in _CENTRING_KEYS]
    require(np.array_equal(centred, np.intersect1d(centred, uncentred.used)), "centred columns")
    require(all(array.shape[-1:] == centred.shape for array in numbers), "centred columns")
    plain = np.full(len(centred), Kind.NUMBER)
    features = _restore_features(centring["features"], plain, plain)
    return with_centring(uncentred, centred, numbers[0], numbers[1], numbers[2], features)


def _restore_uncentred(record: Record) -> Columns:
    kinds, roles, reasons = (_restore_enum(record[key], enum) for key, enum in _ENUMS.items())
    n_levels, labels = record["levels"]["counts"], record["levels"]["labels"]
    by_column = kinds, roles, reasons, n_levels, *(record[key] for key in _PER_COLUMN_KEYS)
    require(all(values.shape == (len(kinds),) for values in by_column), "columns")
    require(record["ranges"] is None or record["ranges"].shape == (2, len(kinds)), "ranges")
    require(record["is_rating"] is None or record["is_rating"].shape == kinds.shape, "ratings")
    require(record["names"] is None or len(record["names"]) == len(kinds), "column names")
    require(np.array_equal(used := roles == Role.BASIS, reasons == Reason.USED), "roles")
    require(within(n_levels, len(labels) + 1) and labels.shape == (n_levels.sum(),), "levels")
    require(not (record["sparse"] and np.any(kinds[used] >= Kind.ORDERED)), "sparse columns")
    require(
        np.array_equal(described := roles == Role.DESCRIBED, reasons == Reason.DESCRIBED), "roles"
    )
    are_read = used | described
    require(
        all(are_read[column] for key in _ENTRY_FIELDS for column in record[key]), "columns in use"
    )
    texts = [record[key].values() for key in ("units", "labels", "question_titles")]
    marks = [*record["missing_marks"].values(), *record["kept_codes"].values()]
    require(all(map(_all_strings, [*texts, *marks])), "marks")
    require(all(map(_is_relabelling, record["relabelled"].values())), "labels")
    require(all(low < high for low, high in record["bounds"].values()), "bounds")
    require(_all_strings(chosen_by := record.get("chosen_by", [])), "chosen rows")
    require(record.get("lift") in (None, "presence", "share"), "lift")
    described_features = None
    if described.any():
        described_features = _restore_features(
            record["described_features"], kinds[described], n_levels[described]
        )
    return Columns(
        kinds=kinds,
        roles=roles,
        reasons=reasons,
        vocabulary=Vocabulary(starts_of(n_levels), labels),
        features=_restore_features(record["features"], kinds[used], n_levels[used]),
        described_features=described_features,
        codebook=_restore_codebook(record),
        documents=_restore_documents(record.get("documents"), used, record["sparse"]),
        single_precision=bool(_FLOATS.index(record["arithmetic"])),
        float32_input=bool(_FLOATS.index(record["results"])),
        chosen_by=tuple(chosen_by),
        lift=record.get("lift"),
        **{key: record[key] for key in ("names", *_PER_COLUMN_KEYS, *_TABLE_KEYS)},
    )


def _restore_features(record: Record, kinds: Array, n_levels: Array) -> Features:
    nominal = kinds >= Kind.CATEGORY
    features = Features(starts_of(np.where(nominal, n_levels, 1)), nominal, **record)
    features.check()
    return features


def _restore_enum(record: Record, enum: type[Word]) -> Array:
    require(within(record["codes"], len(record["words"])), "words")
    by_word = {member.word: member for member in enum}
    return np.array([by_word[word] for word in record["words"]], np.int8)[record["codes"]]


def _restore_documents(record: Record | None, used: Array, sparse: bool) -> Documents | None:
    if record is None:
        return None
    columns, words = documents = Documents(**record)
    require(sparse and bool(columns) and _all_strings(words), "documents")
    require(0 < len(set(words)) == len(words) <= len(used), "words")
    require(not used[: -len(words)].any(), "words")
    return documents


def _restore_multi_select(record: Record) -> MultiSelect:
    separator, labels, columns, missing, relabel = options = MultiSelect(**record)
    require(bool(separator) and _all_strings([separator, *labels, *columns, *missing]), "options")
    require(_is_relabelling(relabel), "options")
    most = len(labels) if separator == VECTOR else min(len(labels) + 1, MOST_OPTIONS)
    require(len(labels) <= len(columns) <= most, "options")
    return options


def _restore_skip_rule(record: Record, names: Any) -> SkipRule:
    boxes, skipped, denied = rule = SkipRule(**record)
    patterns = [*skipped, *denied]
    require(bool(boxes) and set(boxes) <= set(names or ()), "tick boxes")
    require(all(isinstance(pattern, dict) and pattern for pattern in patterns), "tick boxes")
    require(all(isinstance(values, list) for p in patterns for values in p.values()), "tick boxes")
    return rule


def _restore_codebook(record: Record) -> Codebook:
    names, file = record["names"], record["file"]
    keys = range(len(record["centre"])) if names is None else names
    fields: dict[Any, dict[str, Any]] = defaultdict(dict)
    for key, field_name in _ENTRY_FIELDS.items():
        for column, value in record[key].items():
            fields[keys[column]][field_name] = value
    by_text = {str(key): key for key in keys} if file and file["read_as"] else {}
    for name, read in file["read_as"].items() if file else ():
        require(
            read["kind"].upper() in Kind.__members__ and _all_strings(read["levels"]), "reading"
        )
        require(names is not None or name in by_text, "reading")
        kind, levels = Kind[read["kind"].upper()], read["levels"]
        fields[by_text.get(name, name)] |= {"kind": kind, "levels": levels, "from_text": True}
    return Codebook(
        {name: Entry(**values) for name, values in fields.items()},
        {name: _restore_multi_select(split) for name, split in record["options"].items()},
        [_restore_skip_rule(rule, names) for rule in record["questions"]],
        file=_restore_file(file) if file else FileInfo(),
    )


def _restore_file(record: Record) -> FileInfo:
    if plan := record.get("aggregation") and Aggregation(**record["aggregation"]):
        require(bool(plan.per) and _all_strings([*plan.columns, *plan.constants]), "aggregation")
        has_window = isinstance(plan.days, int) and plan.days > 0 and isinstance(plan.as_of, str)
        require(has_window == bool(plan.date), "window")
    return FileInfo(**{key: record[key] for key in _FILE_KEYS}, aggregation=plan)


def _is_relabelling(relabel: Any) -> bool:
    return isinstance(relabel, dict) and _all_strings([*relabel, *relabel.values()])


def _all_strings(values: Iterable[Any]) -> bool:
    return all(isinstance(value, str) for value in values)
