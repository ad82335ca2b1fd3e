"""Matching cells against the lexicon's words for the layout of a table."""

import re
from functools import cache

from sfumato.columns.lexicon import words


@cache
def any_of(key: str, template: str = "{}") -> re.Pattern[str]:
    """A pattern that ignores case, with the phrases under "layout.`key`" in place of the `{}`."""
    phrases = (re.escape(phrase).replace(r"\*", ".*") for phrase in words(f"layout.{key}"))
    return re.compile(template.format(f"(?:{'|'.join(phrases)})"), re.IGNORECASE | re.DOTALL)
