"""How results show in a terminal and a notebook: as tables with titles, and notes under them."""

from collections.abc import Iterable, Mapping
from html import escape

import pandas as pd

from sfumato.analysis.formatting import printable


def as_text(tables: Mapping[str, pd.DataFrame], notes: Iterable[str] = ()) -> str:
    parts = [f"{title}\n{table.to_string()}\n" for title, table in tables.items()]
    return "\n".join([*parts, *map(printable, notes)]).rstrip()


def as_html(tables: Mapping[str, pd.DataFrame], notes: Iterable[str] = ()) -> str:
    """The frames under their titles. All text is escaped, since much of it is the user's."""
    parts = [
        f"<p><b>{escape(title)}</b></p>{table.to_html(escape=True, na_rep='')}"
        for title, table in tables.items()
    ]
    parts += [f"<p>{escape(printable(note))}</p>" for note in notes if note]
    # These classes keep a notebook from typesetting the text between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
