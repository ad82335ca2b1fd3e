"""Writing SPSS and Stata files, with their labels, formats and missing codes."""

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from sfumato.files.formats.spss_stata import WEIGHT_FIELD, variable_positions
from sfumato.files.stored import StoredColumn, StoredTable
from sfumato.files.writing import PathLike, replacing
from sfumato.wording import listed

_CODE_AND_TEXT = re.compile(r"(\S+) \((.+)\)", re.DOTALL)  # as two header rows are joined
_SPSS_RESERVED = re.compile(r"(?i)ALL|AND|BY|EQ|GE|GT|LE|LT|NE|NOT|OR|TO|WITH")
_STATA_RESERVED = re.compile(
    r"_(all|b|coef|cons|n|N|pi|pred|rc|skip)|byte|double|float|if|in|int|long|str.*|using|with"
)
_SPSS_NAME_BYTES, _SPSS_LABEL_BYTES, _SPSS_VALUE_LABEL_BYTES = 64, 255, 120
_STATA_NAME_BYTES, _STATA_LABEL_LENGTH = 32, 80
_STATA_VERSION = 14  # the first with Unicode
_STATA_MOST_LONG = 2_147_483_620  # the integers above it are its missing codes
_EXACT_IN_FLOAT = 2**53


def write_spss(table: StoredTable, path: PathLike) -> None:
    columns = _prepared(table, "spss")
    columns = [_with_numbered_missing(column) for column in columns]
    labels = {c.name: _shortened(c.label, _SPSS_LABEL_BYTES) for c in columns if c.label}
    value_labels = {
        c.name: {
            code: _shortened(text, _SPSS_VALUE_LABEL_BYTES) for code, text in c.value_labels.items()
        }
        for c in columns
        if c.value_labels
    }
    cut = [c.name for c in columns if labels.get(c.name, c.label) != c.label]
    cut += [c.name for c in columns if value_labels.get(c.name, {}) != c.value_labels]
    _warn_of(cut, "SPSS has no room for the whole of the labels of {}, so they were cut.")
    if table.has_response_sets:
        warnings.warn("The multiple-response sets are not copied. Define them again.", stacklevel=1)
    with replacing(path) as temporary:
        _write(
            pyreadstat.write_sav,
            table,
            columns,
            temporary,
            column_labels=labels,
            variable_value_labels=value_labels,
            note=list(table.documents) if table.format == "spss" else None,
            missing_ranges={c.name: _declared_missing(c) for c in columns if c.missing_ranges},
            variable_measure={c.name: c.measure for c in columns},
            variable_display_width={c.name: c.display_width for c in columns if c.display_width},
            row_compress=True,
        )
        if table.weight:
            _weight_by(table.weight, temporary)


def write_stata(table: StoredTable, path: PathLike) -> None:
    columns = _prepared(table, "stata")
    floats = (c for c in columns if pa.types.is_floating(c.values.type))
    if infinite := [c.name for c in floats if pc.any(pc.is_inf(c.values)).as_py()]:
        raise ValueError(f"Stata has no infinity, which is in {listed(infinite)}. Use .sav.")
    labelled = [c for c in columns if c.value_labels and _can_have_stata_labels(c)]
    _warn_of(
        {c.name for c in columns if c.value_labels} - {c.name for c in labelled},
        "Stata labels only whole numbers, so the value labels of {} are left out.",
    )
    _warn_of(
        [c.name for c in columns if c.missing_ranges],
        "The missing codes of {} stay as values, since Stata cannot declare them. See mvdecode.",
    )
    _warn_of(
        [c.name for c in columns if len(c.label or "") > _STATA_LABEL_LENGTH],
        f"Stata has room for {_STATA_LABEL_LENGTH} characters, so the labels of {{}} were cut.",
    )
    with replacing(path) as temporary:
        _write(
            pyreadstat.write_dta,
            table,
            columns,
            temporary,
            version=_STATA_VERSION,
            column_labels={
                c.name: _shortened(c.label, _STATA_LABEL_LENGTH, len) for c in columns if c.label
            },
            variable_value_labels={
                c.name: {
                    code if isinstance(code, str) else int(code): text
                    for code, text in c.value_labels.items()
                }
                for c in labelled
            },
            missing_user_values={c.name: list(ascii_lowercase) for c in columns if _has_letters(c)},
        )


def _write(
    write: Any, table: StoredTable, columns: list[StoredColumn], path: Path, **settings: Any
) -> None:
    frame = pd.DataFrame({column.name: _as_series(column) for column in columns})
    formats = {column.name: column.display_format for column in columns if column.display_format}
    try:
        write(frame, path, file_label=table.label, variable_format=formats, **settings)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(f"This format cannot hold the table: {error}. Use .parquet.") from error


def _warn_of(names: Any, text: str) -> None:
    if names:
        warnings.warn(text.format(listed(sorted(set(names)))), stacklevel=1)


def _cut(text: str, n_bytes: int) -> str:
    return text.encode()[:n_bytes].decode(errors="ignore")


def _shortened(
    text: str, most: int, size: Callable[[str], int] = lambda text: len(text.encode())
) -> str:
    """Both ends stay, since a question's option may come first or last."""
    shown, n_kept = text, most // 2
    while size(shown) > most:
        shown, n_kept = f"{text[:n_kept]}...{text[-n_kept:]}", n_kept - 1
    return shown


def _prepared(table: StoredTable, format_name: str) -> list[StoredColumn]:
    """The columns under names that the program allows. A name that changes becomes the label."""
    is_spss, columns, taken = format_name == "spss", [], set()
    n_bytes = _SPSS_NAME_BYTES if is_spss else _STATA_NAME_BYTES
    fold = str.casefold if is_spss else str
    for column in table.typed().columns:
        if table.format != format_name:
            column = replace(column, values=column.plain_values, display_format=None)
        name, label = column.name, column.label
        if not label and (parts := _CODE_AND_TEXT.fullmatch(name)):
            is_code = any(map(str.isdigit, parts[1])) and _valid_name(parts[1], is_spss) == parts[1]
            name, label = (
                parts.groups() if is_code and fold(parts[1]) not in taken else (name, None)
            )
        stem = _valid_name(name, is_spss)
        valid, number = _cut(stem, n_bytes).rstrip("."), 1
        while fold(valid) in taken:
            ending = f"_{(number := number + 1)}"
            valid = _cut(stem, n_bytes - len(ending)) + ending
        taken.add(fold(valid))
        columns.append(
            replace(column, name=valid, label=label or (name if valid != name else None))
        )
    return columns


def _valid_name(name: str, is_spss: bool) -> str:
    allowed = r"\w.@#$" if is_spss else r"\w"
    if re.search(f"[^{allowed}]", name):
        name = re.sub(f"[^{allowed}]+", "_", name).strip("_")
    is_reserved = (_SPSS_RESERVED if is_spss else _STATA_RESERVED).fullmatch(name)
    starts_well = name[:1].isalpha() or name.startswith("@" if is_spss else "_")
    return name if starts_well and not is_reserved else f"v_{name}"


def _as_series(column: StoredColumn) -> pd.Series:
    """In a type that pyreadstat writes without loss."""
    values, kind = column.values, column.values.type
    if pa.types.is_timestamp(kind):
        return (pc.local_timestamp(values) if kind.tz else values).to_pandas()
    if pa.types.is_date(kind):
        return values.to_pandas()
    is_whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    if is_whole or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        numbers = values.cast(pa.float64(), safe=False).to_pandas()
        if is_whole and numbers.abs().max() >= _EXACT_IN_FLOAT:
            return values.cast(pa.string()).fill_null("").to_pandas()
        if column.missing_letters is not None:
            letters = column.missing_letters.to_pandas()
            return numbers.astype(object).mask(letters.notna(), letters)
        is_small = is_whole and numbers.abs().max() <= _STATA_MOST_LONG
        return numbers.astype("Int32") if is_small else numbers
    return pd.Series(
        ["" if cell is None else str(cell) for cell in values.to_pylist()], dtype=object
    )


def _declared_missing(column: StoredColumn) -> list[Any]:
    """pyreadstat takes a single code as it is, and not as a range."""
    return [span["lo"] if span["lo"] == span["hi"] else span for span in column.missing_ranges]


def _has_letters(column: StoredColumn) -> bool:
    """Whether Stata's .a to .z are among its values or its labels."""
    is_text = pa.types.is_string(column.values.type)
    has_labels = not is_text and any(isinstance(code, str) for code in column.value_labels)
    return has_labels or column.missing_letters is not None


def _can_have_stata_labels(column: StoredColumn) -> bool:
    numbers = (code for code in column.value_labels if not isinstance(code, str))
    is_text = pa.types.is_string(column.values.type)
    return not is_text and all(n % 1 == 0 and abs(n) <= _STATA_MOST_LONG for n in numbers)


def _with_numbered_missing(column: StoredColumn) -> StoredColumn:
    """Stata's .a to .z as user-missing codes above all values, such as 101 to 126."""
    if not _has_letters(column):
        return column
    if pa.types.is_temporal(column.values.type):
        return replace(column, missing_letters=None, value_labels={})
    values = column.values.cast(pa.float64())
    labelled = [code for code in column.value_labels if not isinstance(code, str)]
    highest = max([pc.max(values).as_py() or 0, *labelled, 10])
    first = 10.0 ** len(str(int(highest))) + 1
    codes = {letter: first + place for place, letter in enumerate(ascii_lowercase)}
    if column.missing_letters is not None:
        numbered = pa.array(map(codes.get, column.missing_letters.to_pylist()), pa.float64())
        values = pc.coalesce(numbered, values)
    return replace(
        column,
        values=values,
        value_labels={codes.get(code, code): text for code, text in column.value_labels.items()},
        missing_ranges=[{"lo": first, "hi": codes["z"]}],
        missing_letters=None,
    )


def _weight_by(name: str, path: Path) -> None:
    """Set WEIGHT BY in the file's header, which pyreadstat does not."""
    position = variable_positions(pyreadstat.read_sav(path, metadataonly=True)[1])[name]
    with path.open("r+b") as file:
        file.seek(WEIGHT_FIELD)
        file.write(np.int32(position).tobytes())
