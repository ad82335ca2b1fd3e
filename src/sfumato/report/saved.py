"""findings.json: what a fit's report and tables show, so that they can be written again.

`sfumato name` renders them from this file, without the data. It holds only the text and figures
that they show, and no markup or formula: whatever it holds is escaped when it is rendered.
"""

import hashlib
import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from sfumato.report.excel.estimates import write_estimates
from sfumato.report.excel.tables import write_tables
from sfumato.report.html.page import render_page

FORMAT = "sfumato-findings"
VERSION = 1  # raise it when the templates or the workbook need other content


@dataclass(frozen=True)
class SavedFindings:
    """The content of the report and the tables. It has no names that the user gave."""

    model_digest: str  # from `model_digest`
    report: dict[str, Any]  # from `page_content`
    tables: dict[str, Any] | None  # from `tables_content`; None if the fit wrote no workbook
    estimates: dict[str, Any] | None  # from `estimates_content`, for a latent class model
    # Hashes of the files as last written, so that one that the user edited is not overwritten.
    report_digest: str | None = None
    tables_digest: str | None = None


def model_digest(model: Any) -> str:
    """A hash of the model's prototypes, which stays the same when it is named, saved or loaded."""
    prototypes = model.model_.family.record()["prototypes"]
    return hashlib.sha256(np.ascontiguousarray(prototypes).data).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_findings(saved: SavedFindings, names: list[str] | None, paths: dict[str, Path]) -> None:
    """Write `paths["report"]`, and "tables", "estimates" and "findings" if it has those keys."""
    paths["report"].write_text(render_page(saved.report, names), "utf-8", errors="replace")
    saved = replace(saved, report_digest=file_digest(paths["report"]))
    if saved.tables and "tables" in paths:
        write_tables(saved.tables, paths["tables"], names)
        saved = replace(saved, tables_digest=file_digest(paths["tables"]))
    if saved.estimates and "estimates" in paths:
        write_estimates(saved.estimates, paths["estimates"], names)
    if "findings" in paths:
        document = {"format": FORMAT, "version": VERSION, **vars(saved)}
        text = json.dumps(document, allow_nan=False, default=np.generic.item)
        paths["findings"].write_text(text, "utf-8")


def is_findings_file(path: Path) -> bool:
    """Whether sfumato wrote this file, judged by its start so that a damaged one counts too."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'"{FORMAT}"'.encode() in file.read(64)


def was_anonymous(path: Path) -> bool:
    """Whether this is the findings file of a fit with --anonymous."""
    return is_findings_file(path) and b'"anonymous": true' in path.read_bytes()


def read_findings(path: Path, model: Any) -> SavedFindings:
    """Load this model's findings, or raise a ValueError whose text can follow "since"."""
    if not is_findings_file(path):
        raise ValueError(f"the folder has no {path.name} from sfumato, as after a fit by 0.2.0")
    try:
        document = json.loads(path.read_bytes())
        if document["version"] != VERSION:
            raise ValueError(f"{path.name} is from another version of sfumato")
        saved = SavedFindings(
            **{field.name: document[field.name] for field in fields(SavedFindings)}
        )
    except (json.JSONDecodeError, UnicodeError, RecursionError, KeyError, TypeError):
        raise ValueError(f"{path.name} is damaged") from None
    if saved.model_digest != model_digest(model):
        raise ValueError(f"{path.name} is about another model")
    return saved
