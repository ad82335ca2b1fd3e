"""The columns that survey tools add to an export, and how each tool's export is recognised."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import Kind
from sfumato.columns.inputs.containers import Names
from sfumato.columns.rules.identifiers import at_the_ends, parts_of, phrases
from sfumato.columns.summary import ColumnSummary

_POINTS_NEEDED = 3
_FORM_STATUS, _QUIZ_SCORE = "<form status>", "<quiz score>"


class Tool(NamedTuple):
    """All names are patterns for `naming.words_of`. A leading underscore is kept."""

    signs: dict[str, int]  # its columns, with the points that each gives towards recognising it
    ids: str = ""  # that name the response
    others: str = ""  # its columns that many other tables have too
    sets: tuple[tuple[str, ...], ...] = ()  # endings that count where 3 follow one prefix
    timers_from: str = ""  # from this column on, every one with "time" in its name is a timer


_TIMER = "first click", "last click", "page submit", "click count"
_BROWSER = (
    "browser", "version", "operating system", "resolution", "flash version", "java support",
    "user agent",
)  # fmt: skip
_FIELDWORK = (
    "start|end|today|start time|end time|device id|user name|phone number|sim serial|subscriber id"
    "|audit( url)?|background audio( url)?|(.* )?meta (instance|deprecated|root|audit).*"
    "|(.* )?(enumerator|interviewer)( s)?( name| id| code)?"
)
_PLACE = "latitude", "longitude", "altitude", "precision", "accuracy"

TOOLS = {
    "Qualtrics": Tool(
        {
            "response id": 1, "recorded date": 1, "duration in seconds": 1, "progress": 1,
            "finished": 1, "response set": 1, "distribution channel": 1, "user language": 1,
            "recipient (last name|first name|email)": 1, "external (data )?reference": 1,
            ".+ page submit": 2, ".+ click count": 1,
            "q (recaptcha|relevant id|ballot box|duplicate respondent|total duration).*": 2,
        },
        ids="response id",
        others="start date|end date|status|response type|ip address|name|email address"
        "|location (latitude|longitude|accuracy)|q (url|chl|language|data policy violations)"
        r"|(q|fl) \d[\d ]* do\b.*|.+ display order\b.*",
        sets=(_TIMER, _BROWSER),
    ),
    "SurveyMonkey": Tool(
        {"respondent id": 1, "collector id|collector nm": 2, r"custom (data )?\d|custom data": 1},
        ids="respondent id",
        others="start date|end date|date created|date modified|ip address|email address"
        "|first name|last name|device type",
    ),
    "KoboToolbox": Tool(
        {
            "_submission time": 3, "_validation status": 3, "_submitted by": 2, "_uuid": 2,
            "_id": 1, "_index": 1, "_version( \\d+)?": 1, "device id": 1,
        },
        ids="_id|_uuid|_index",
        others=f"_notes|_status|_tags|_parent (index|table name)|_submission .+|{_FIELDWORK}",
        sets=(_PLACE,),
    ),
    "ODK": Tool(
        {"meta instance id": 2, "submission date": 1, "submitter (id|name)": 1, "review state": 1},
        ids="key|meta instance id",
        others=f"attachments (present|expected)|status|edits|form version|{_FIELDWORK}",
        sets=(_PLACE,),
    ),
    "LimeSurvey": Tool(
        {
            "last page": 2, "start language": 2, "submit date|date submitted": 1,
            "date stamp|date last action": 1, "seed": 1, "interview time": 1,
        },
        ids="id|response id",
        others="token|access code|start date|date started|ip addr(ess)?|ref url|referrer url"
        "|first name|last name|email( address)?",
        timers_from="interview time|total time",
    ),
    "REDCap": Tool(
        {
            "redcap .+": 3, _FORM_STATUS: 2, "(record|study|participant|subject) id": 1,
            "repeat (instrument|instance)": 2, "data access group": 2, "survey identifier": 1,
            "(.+ )timestamp( \\d+)?": 1,
        },
        ids="(record|study|participant|subject) id",
        others="event name",
    ),
    "Alchemer": Tool(
        {
            "response id": 1, "time started": 1, "date submitted": 1, "legacy comments": 2,
            "(extended )?referer": 1,
        },
        ids="response id",
        others="status|contact id|comments|language|session id|tags|ip address|longitude|latitude"
        "|(extended )?user agent|country|city|state region|postal",
    ),
    "SoSci Survey": Tool(
        {"questnnr": 2, "time sum": 1, "last data": 1, "max page": 1, "miss rel": 1, "time rsi": 1},
        ids="case",
        others=r"serial|ref|mode|language|started|time\d{3}|mail sent|status|finished|q viewer"
        "|last page|missing|deg (time|miss)|degrade",
    ),
    "Typeform": Tool(
        {"network id": 1, "(start|stage|submit) date utc": 2},
        others="response type|tags",
    ),
    "Google Forms": Tool(
        {"timestamp": 2, "email address": 1, _QUIZ_SCORE: 1},
        others=r"user name|.+ feedback\]",
    ),
    "Microsoft Forms": Tool(
        {"start time": 1, "completion time": 1, "email": 1, "quiz feedback": 2},
        ids="id",
        others="name|language|last modified time|total points|grade posted time"
        "|(points|feedback) -.+",
    ),
}  # fmt: skip
_ANY_SIGN = phrases(*(sign for tool in TOOLS.values() for sign in tool.signs))
_UNIT = re.compile(r" \((in seconds|UTC)\)")  # no question, though it looks so
_STATUS_WORDS = {"Incomplete", "Unverified", "Complete"}


def bookkeeping(summary: ColumnSummary, names: Names) -> Array:
    """The columns that a survey tool added, if the table is an export of one."""
    return np.logical_or(*own_columns(summary, names))


def own_columns(summary: ColumnSummary, names: Names) -> tuple[Array, Array]:
    """The tool's IDs of the responses, and its other columns."""
    ids, others = np.zeros((2, len(summary.kinds)), bool)
    if names is None or not (tools := _recognised(summary, names)):
        return ids, others
    keys = _keys(summary, dict(enumerate(map(str, names))))
    for tool in tools:
        ids |= _matching(tool.ids, keys)
        others |= _matching("|".join([*tool.signs, tool.others]), keys) | _timers(tool, keys)
        for endings in tool.sets:
            others |= _in_sets(endings, keys)
    return ids, others & ~ids


def _recognised(summary: ColumnSummary, names: Sequence[Hashable]) -> list[Tool]:
    ends = {column: str(names[column]) for column in at_the_ends(np.arange(len(names)))}
    signs = [key for own in _keys(summary, ends) for key in own if _ANY_SIGN.fullmatch(key)]

    def points(tool: Tool) -> int:
        return sum(n for sign, n in tool.signs.items() if any(map(phrases(sign).fullmatch, signs)))

    return [tool for tool in TOOLS.values() if points(tool) >= _POINTS_NEEDED]


def _keys(summary: ColumnSummary, names: dict[int, str]) -> list[list[str]]:
    """What each column may be known by. An option under a question is not known by its own text."""
    questions = Counter(name.partition(" (")[2] for name in names.values())
    keys = []
    for column, name in names.items():
        name = _UNIT.sub(r" \1", name, count=1)
        question = name.partition(" (")[2]
        is_option = bool(question) and questions[question] > 1 and "Timing" not in question
        own = list(parts_of(name)[: 1 if is_option else 2])
        if name.startswith("_"):
            own = [f"_{key}" for key in own]
        elif name.startswith(("Points - ", "Feedback - ")) or name.endswith(" [Feedback]"):
            own.append(name.lower())
        if "complete" in own[-1] or "score" in own[-1]:
            own += _known_by_cells(summary, column, name, own[-1])
        keys.append(own)
    return keys


def _known_by_cells(summary: ColumnSummary, column: int, name: str, key: str) -> list[str]:
    """Questions are called "treatment_complete" and "score" too."""
    order = summary.orders_seen.get(column, [[]])[0]
    labels = {*order, *summary.levels.values[summary.levels.columns == column]}
    if re.match(r"\w+_complete\b|Complete\?", name):
        is_coded = summary.kinds[column] == Kind.NUMBER and summary.low[column] >= 0
        is_status = labels <= _STATUS_WORDS if labels else is_coded and summary.high[column] == 2
        return [_FORM_STATUS] * bool(is_status)
    out_of = any(re.fullmatch(r"[\d.,]+ / [\d.,]+", str(label)) for label in labels)
    return [_QUIZ_SCORE] * (key.endswith("score") and out_of)


def _matching(pattern: str, keys: list[list[str]]) -> Array:
    match = phrases(pattern).fullmatch
    return np.array([any(key and match(key) for key in own) for own in keys])


def _timers(tool: Tool, keys: list[list[str]]) -> Array:
    return np.logical_or.accumulate(_matching(tool.timers_from, keys)) & _matching(".*time.*", keys)


def _in_sets(endings: tuple[str, ...], keys: list[list[str]]) -> Array:
    match = phrases(f"(.*?) ({'|'.join(endings)})( \\d+)?").fullmatch
    prefixes = [{found[1] for found in map(match, own) if found} for own in keys]
    counts = Counter(prefix for own in prefixes for prefix in own)
    return np.array([any(counts[prefix] >= 3 for prefix in own) for own in prefixes])
