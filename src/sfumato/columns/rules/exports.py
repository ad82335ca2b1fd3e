"""The columns that a survey tool adds to its exports. The tools are in `lexicon/tools.toml`."""

import re
import tomllib
from collections import Counter
from collections.abc import Hashable, Sequence
from fnmatch import translate
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.columns import lexicon
from sfumato.columns.codebook import Kind
from sfumato.columns.inputs.containers import Names
from sfumato.columns.lexicon import pattern_of_names
from sfumato.columns.rules.identifiers import (
    at_the_ends,
    holds_whole_numbers,
    name_pattern,
    parts_of,
)
from sfumato.columns.summary import ColumnSummary

_POINTS_NEEDED = 3
_LEAST_IN_SET = 3
_UNIT = re.compile(r" \((in seconds|UTC)\)")  # in brackets, but no question text

Keys = list[list[str]]  # for each column, the forms of its name that a phrase may match


class Tool(NamedTuple):
    """One table of `tools.toml`, which explains the fields."""

    signs: dict[str, int]
    ids: Sequence[str] = ()
    others: Sequence[str] = ()
    spelled: Sequence[str] = ()
    sets: Sequence[Sequence[str]] = ()
    timers_from: Sequence[str] = ()
    box_joints: Sequence[str] = ()
    form_status: Sequence[str] = ()
    unfinished: Sequence[str] = ()
    statuses: Sequence[str] = ()


@cache
def tools() -> dict[str, Tool]:
    tables = tomllib.loads(files(lexicon).joinpath("tools.toml").read_text("utf-8"))
    return {name: Tool(**fields) for name, fields in tables.items()}


@cache
def _pattern(*entries: str) -> re.Pattern[str]:
    return pattern_of_names(phrase for entry in entries for phrase in entry.split("|"))


@cache
def _wildcards(*wildcards: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, wildcards)) or "(?!)")


def tool_columns(summary: ColumnSummary, names: Names) -> tuple[Array, Array]:
    """If the table is a survey tool's export: its response IDs, and its other bookkeeping."""
    ids, others = np.zeros((2, len(summary.kinds)), bool)
    if names is None or not (recognised := _recognise(summary, names)):
        return ids, others
    keys = _keys(summary, dict(enumerate(map(str, names))))
    is_answer = holds_whole_numbers(summary) | (summary.kinds == Kind.ORDERED)
    others |= _matching(name_pattern("roles.coordinates"), keys) & ~is_answer
    for tool in recognised:
        ids |= _matching(_pattern(*tool.ids), keys)
        others |= _matching(_pattern(*tool.signs, *tool.others), keys)
        others |= _spelled_as(tool.spelled, names) | _timers(tool, keys)
        for endings in tool.sets:
            others |= _in_sets(endings, keys)
    return ids, others & ~ids


def _recognise(summary: ColumnSummary, names: Sequence[Hashable]) -> list[Tool]:
    ends = {column: str(names[column]) for column in at_the_ends(np.arange(len(names)))}
    is_sign = _pattern(*(sign for tool in tools().values() for sign in tool.signs)).fullmatch
    found = [key for keys in _keys(summary, ends) for key in keys if is_sign(key)]

    def points(tool: Tool) -> int:
        return sum(n for sign, n in tool.signs.items() if any(map(_pattern(sign).fullmatch, found)))

    return [tool for tool in tools().values() if found and points(tool) >= _POINTS_NEEDED]


def _keys(summary: ColumnSummary, names: dict[int, str]) -> Keys:
    """Each name whole, and its code without the question. An option's text is no code."""
    questions = Counter(name.partition(" (")[2] for name in names.values())
    all_keys = []
    for column, name in names.items():
        name = _UNIT.sub(r" \1", name, count=1)
        question = name.partition(" (")[2]
        is_option = bool(question) and questions[question] > 1 and "Timing" not in question
        keys = list(parts_of(name)[: 1 if is_option else 2])
        if name.startswith("_"):
            keys = [f"_{key}" for key in keys]
        if _is_form_status(summary, column, name):
            keys.append("_form status")
        elif keys[-1].endswith("score") and _holds_quiz_scores(summary, column):
            keys.append("_quiz score")
        all_keys.append(keys)
    return all_keys


def _labels(summary: ColumnSummary, column: int) -> set[str]:
    order = summary.orders_seen.get(column, [[]])[0]
    return set(map(str, [*order, *summary.levels.of_column(column).values]))


def _is_form_status(summary: ColumnSummary, column: int, name: str) -> bool:
    """REDCap's status of a form. Its cells tell it from a question called `therapy_complete`."""
    redcap = tools()["REDCap"]
    if not _wildcards(*redcap.form_status).match(name.partition(" (")[0]):
        return False
    if summary.kinds[column] == Kind.NUMBER:
        return bool(summary.low[column] >= 0 and summary.high[column] == 2)
    return set() < _labels(summary, column) <= set(redcap.statuses)


def _holds_quiz_scores(summary: ColumnSummary, column: int) -> bool:
    return any(re.fullmatch(r"[\d.,]+ / [\d.,]+", label) for label in _labels(summary, column))


def _matching(pattern: re.Pattern[str], all_keys: Keys) -> Array:
    return np.array([any(map(pattern.fullmatch, keys)) for keys in all_keys])


def _spelled_as(wildcards: Sequence[str], names: Sequence[Hashable]) -> Array:
    spellings = [[name, name.partition(" (")[0]] for name in map(str, names)]
    return _matching(_wildcards(*wildcards), spellings)


def _timers(tool: Tool, keys: Keys) -> Array:
    from_first_on = np.logical_or.accumulate(_matching(_pattern(*tool.timers_from), keys))
    return from_first_on & _matching(_pattern("*time*"), keys)


def _in_sets(endings: Sequence[str], all_keys: Keys) -> Array:
    """The columns that add these endings to one prefix, and the column named as the prefix."""
    match = re.compile(f"(.*?) ?{_pattern(*endings).pattern}").fullmatch
    prefixes = [{found[1] for found in map(match, keys) if found} for keys in all_keys]
    counts = Counter(prefix for found in prefixes for prefix in found)
    shared = {prefix for prefix, count in counts.items() if count >= _LEAST_IN_SET}
    shared |= {prefix.lstrip("_") for prefix in shared}
    return np.array(
        [
            not shared.isdisjoint([*found, *keys])
            for found, keys in zip(prefixes, all_keys, strict=True)
        ]
    )
