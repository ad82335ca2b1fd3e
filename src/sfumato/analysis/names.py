"""`name_clusters`: the names that a model carries into its results, tables and report."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Any

import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.scored import check_clusterer
from sfumato.wording import counted, listed

_MAX_NAME_LENGTH = 80


def name_clusters(model: Any, names: Iterable[str] | Mapping[int, str] | None) -> Any:
    """Give a fitted model's clusters names, which it keeps in `cluster_names_`.

    The model file, `describe`, `crosstabs`, the report and the plots then carry them. `predict`
    still gives numbers. A new fit drops the names, since it finds new clusters.

    Parameters
    ----------
    model : fitted clusterer
        Any of sfumato's. It is changed in place.
    names : list of str, dict or None
        One name for each cluster in order, or names by cluster number. A cluster that a dict does
        not list keeps its name, or is "Cluster 2" and so on. Names must differ, and be one line of
        at most 80 characters. None takes all names away.

    Returns
    -------
    model : the same clusterer

    Examples
    --------
    >>> import sfumato
    >>> model = sfumato.FCM(2, random_state=0).fit([[0], [1], [8], [9]])
    >>> sfumato.name_clusters(model, ["Savers", "Spenders"]).cluster_names_
    ['Savers', 'Spenders']
    >>> sfumato.name_clusters(model, {1: "Shoppers"}).cluster_names_
    ['Savers', 'Shoppers']
    """
    check_clusterer(model)
    if isinstance(names, Mapping | pd.Series):
        names = _apply_changes(shown_names(model), names)
    model.cluster_names_ = None if names is None else checked_names(names, model.n_clusters_)
    return model


def shown_names(model: Any) -> list[str]:
    """The names that were set, or else "Cluster 0" and so on."""
    if names := getattr(model, "cluster_names_", None):
        return list(names)
    return [f"Cluster {cluster}" for cluster in range(model.n_clusters_)]


def _apply_changes(names: list[str], changes: Any) -> list[str]:
    """Change `names` in place, by a mapping from cluster numbers to new names."""
    for cluster, name in changes.items():
        if not isinstance(cluster, Integral) or not 0 <= int(cluster) < len(names):
            raise ValueError(
                f"There is no cluster {cluster!r} to name. The numbers are 0 to {len(names) - 1}."
            )
        names[int(cluster)] = name
    return names


def checked_names(names: Any, n_clusters: int) -> list[str]:
    """`names` as a list of stripped names, one for each cluster and all distinct, or ValueError."""
    if isinstance(names, str | bytes | Set) or not isinstance(names, Iterable):
        raise ValueError(
            f"names={names!r} is not valid. Give a list with a name for each cluster, in order, "
            "or a dict such as {0: 'Savers'}."
        )
    checked = list(map(_checked_name, names))
    if len(checked) != n_clusters:
        raise ValueError(
            f"The model has {counted(n_clusters, 'cluster')}, but got "
            f"{counted(len(checked), 'name')}: {listed(checked) or 'none'}. Give one for each."
        )
    uses = Counter(name.casefold() for name in checked)
    if repeated := [name for name in checked if uses[name.casefold()] > 1]:
        raise ValueError(
            f"Two clusters would be called {repeated[0]!r}. Give them different names."
        )
    return checked


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"{name!r} is no name for a cluster. Give some text.")
    name = str(name).strip()
    if len(name) > _MAX_NAME_LENGTH or formatting.printable(name) != name:
        raise ValueError(
            f"{listed([name])} is no name for a cluster. Give one line of at most "
            f"{_MAX_NAME_LENGTH} characters."
        )
    return name
