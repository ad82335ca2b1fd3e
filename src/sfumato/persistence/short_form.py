"""A short form as a model file has it. docs/model-file.md explains each key."""

import numpy as np

from sfumato.analysis.names import checked_names
from sfumato.analysis.short_form.form import AnswerTable, Scorecard, ShortForm
from sfumato.arrays import Record, require, within
from sfumato.columns.description import Columns
from sfumato.persistence.columns import record_columns, restore_columns


def record_short_form(form: ShortForm) -> Record:
    card = form.scorecard
    return {
        "columns": record_columns(form.columns_),
        "scorecard": {
            "questions": [{"knots": own.knots, "points": own.values} for own in card.points],
            "start": card.start,
            "unanswered": card.unanswered,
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
    """A record whose parts do not fit together is refused."""
    columns, table = restore_columns(record["columns"]), record["table"]
    card = _restore_scorecard(record["scorecard"], columns)
    n_questions, n_segments, positions = len(card.points), len(card.start), table["positions"]
    require(within(positions, table["n_columns"]), "positions")
    require(positions.shape == np.unique(positions).shape == (n_questions,), "positions")
    require(set(table["list_columns"]) <= columns.options.keys(), "options")
    confusion, effective_rows = (record["validation"][k] for k in ("confusion", "effective_rows"))
    require(confusion.shape == (n_questions, n_segments, n_segments), "hit rates")
    require(confusion.min() >= 0 and np.allclose(confusion.sum(axis=(1, 2)), 1), "hit rates")
    require(0 < effective_rows < np.inf, "hit rates")
    counts, typed, names = (record["segments"][key] for key in ("rows", "typed", "names"))
    require(typed.shape == (3, n_segments) and np.isfinite(typed).all(), "cluster sizes")
    require(typed.min() >= 0 and typed.sum(axis=1).all(), "cluster sizes")
    require(counts.shape == (n_segments,) and counts.min() >= 0 < counts.sum(), "cluster sizes")
    form = ShortForm(
        columns,
        card,
        positions,
        table["n_columns"],
        table["list_columns"],
        confusion,
        effective_rows,
        counts,
        typed,
        None if names is None else checked_names(names, n_segments),
    )
    form.predict(np.full((1, n_questions), np.nan))  # one row goes from end to end
    return form


def _restore_scorecard(record: Record, columns: Columns) -> Scorecard:
    tables = [AnswerTable(own["knots"], own["points"]) for own in record["questions"]]
    card = Scorecard(tables, record["start"], record["unanswered"])
    require(tables and np.array_equal(columns.used, range(len(tables))), "questions")
    require(not (columns.sparse or columns.single_precision or columns.centre.any()), "questions")
    require(np.all(columns.factor == 1), "questions")
    require(card.start.shape == card.unanswered.shape == (card.start.size,), "points")
    for question, (knots, points) in enumerate(tables):
        require(knots.ndim == 1 and np.all(np.diff(knots) > 0), "knots")
        require(bool(len(knots)) != columns.discrete[question], "knots")
        n_answers = len(knots) or len(columns.vocabulary.levels(question))
        require(points.shape == (n_answers + 1, len(card.start)), "points")
    numbers = card.start, card.unanswered, *(array for table in tables for array in table)
    require(all(own.dtype == np.float64 and np.isfinite(own).all() for own in numbers), "points")
    return card
