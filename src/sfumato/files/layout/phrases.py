"""Matching cells against the lexicon's words for the layout of a table."""

import re
from functools import cache

from sfumato.columns.lexicon import any_of, words


@cache
def layout_pattern(key: str, template: str = "{}") -> re.Pattern[str]:
    """A pattern that ignores case, with the phrases under "layout.`key`" in place of the `{}`."""
    return re.compile(template.format(any_of(words(f"layout.{key}"))), re.IGNORECASE)
