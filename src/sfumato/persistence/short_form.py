"""Save and restore a `ShortForm`. docs/model-file.md explains each key."""

import numpy as np

from sfumato.analysis.names import checked_names
from sfumato.analysis.short_form.form import AnswerTable, Scorecard, ShortForm
from sfumato.arrays import Record, require, within
from sfumato.columns.description import Columns
from sfumato.persistence.columns import record_columns, restore_columns


def record_short_form(form: ShortForm) -> Record:
    scorecard = form.scorecard
    return {
        "columns": record_columns(form.columns_),
        "scorecard": {
            "questions": [
                {"knots": table.knots, "points": table.values} for table in scorecard.points
            ],
            "start": scorecard.start,
            "unanswered": scorecard.unanswered,
        },
        "table": {
            "positions": form.positions,
            "n_columns": form.n_features_in_,
            "list_columns": form.list_columns,
        },
        "validation": {"confusion": form.confusion, "effective_rows": form.effective_rows},
        "segments": {
            "rows": form.segment_rows,
            "typed": form.training_sizes_,
            "names": form.cluster_names_,
        },
    }


def restore_short_form(record: Record) -> ShortForm:
    """Rebuild a short form. A record whose parts are inconsistent raises a ValueError."""
    columns, table = restore_columns(record["columns"]), record["table"]
    scorecard = _restore_scorecard(record["scorecard"], columns)
    n_questions, n_segments = len(scorecard.points), len(scorecard.start)
    positions = table["positions"]
    require(within(positions, table["n_columns"]), "positions")
    require(positions.shape == np.unique(positions).shape == (n_questions,), "positions")
    require(set(table["list_columns"]) <= columns.codebook.multi_selects.keys(), "options")
    confusion, effective_rows = (record["validation"][k] for k in ("confusion", "effective_rows"))
    require(confusion.shape == (n_questions, n_segments, n_segments), "hit rates")
    require(confusion.min() >= 0 and np.allclose(confusion.sum(axis=(1, 2)), 1), "hit rates")
    require(0 < effective_rows < np.inf, "hit rates")
    counts, sizes, names = (record["segments"][key] for key in ("rows", "typed", "names"))
    require(sizes.shape == (3, n_segments) and np.isfinite(sizes).all(), "cluster sizes")
    require(sizes.min() >= 0 and sizes.sum(axis=1).all(), "cluster sizes")
    require(counts.shape == (n_segments,) and counts.min() >= 0 < counts.sum(), "cluster sizes")
    form = ShortForm(
        columns,
        scorecard,
        positions,
        table["n_columns"],
        table["list_columns"],
        confusion,
        effective_rows,
        counts,
        sizes,
        None if names is None else checked_names(names, n_segments),
    )
    form.predict(np.full((1, n_questions), np.nan))  # check that it can score a row
    return form


def _restore_scorecard(record: Record, columns: Columns) -> Scorecard:
    tables = [AnswerTable(entry["knots"], entry["points"]) for entry in record["questions"]]
    scorecard = Scorecard(tables, record["start"], record["unanswered"])
    require(tables and np.array_equal(columns.used, range(len(tables))), "questions")
    require(not (columns.sparse or columns.single_precision or columns.centre.any()), "questions")
    require(np.all(columns.factor == 1), "questions")
    require(
        scorecard.start.shape == scorecard.unanswered.shape == (scorecard.start.size,), "points"
    )
    for question, (knots, points) in enumerate(tables):
        require(knots.ndim == 1 and np.all(np.diff(knots) > 0), "knots")
        require(bool(len(knots)) != columns.discrete[question], "knots")
        n_answers = len(knots) or len(columns.vocabulary.levels(question))
        require(points.shape == (n_answers + 1, len(scorecard.start)), "points")
    arrays = scorecard.start, scorecard.unanswered, *(array for table in tables for array in table)
    require(
        all(array.dtype == np.float64 and np.isfinite(array).all() for array in arrays), "points"
    )
    return scorecard
