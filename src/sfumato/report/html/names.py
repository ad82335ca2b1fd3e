"""The clusters' names on the page. Each stands in a slot, so that a written page can be renamed.

Users' text is escaped everywhere, and so cannot pass for a slot.
"""

import re

from markupsafe import Markup

from sfumato.analysis.describe.description import SUGGESTED, Description

_NAME = Markup('<span class="name" data-cluster="{}" data-suggestion="{}">{}</span>')
_NAME_SLOT = re.compile(
    r'<span class="name" data-cluster="(\d+)" data-suggestion="([^"]*)">.*?</span>'
)
_HINT = Markup('<p class="note" id="names" data-clusters="{}">{}</p>')
_HINT_SLOT = re.compile(r'<p class="note" id="names" data-clusters="(\d+)">.*?</p>')
_HOW_TO_NAME = Markup(
    "The names are suggestions, made from the traits. <code>sfumato name</code>, or "
    "<code>name_clusters</code> in Python, sets your own."
)


def name_slot(description: Description, cluster: int) -> Markup:
    return _slot(cluster, description.suggested_names[cluster], description.cluster_names)


def hint_slot(n_clusters: int, names: list[str] | None) -> Markup:
    return _HINT.format(n_clusters, "" if names else _HOW_TO_NAME)


def _slot(cluster: int, suggestion: str, names: list[str] | None) -> Markup:
    shown = Markup("<bdi>{}</bdi>").format(names[cluster] if names else suggestion)
    mark = "" if names else Markup("<i>{}</i>").format(SUGGESTED)
    return _NAME.format(cluster, suggestion, shown + mark)


def renamed(page: str, n_clusters: int, names: list[str] | None) -> str:
    """The page as it would have been written with these names, or with none."""
    if [int(found) for found in _HINT_SLOT.findall(page)] != [n_clusters]:
        raise ValueError(f"it is no report on {n_clusters} clusters by this version of sfumato.")
    page = _HINT_SLOT.sub(lambda _: hint_slot(n_clusters, names), page)
    return _NAME_SLOT.sub(lambda found: _slot(int(found[1]), Markup(found[2]), names), page)
