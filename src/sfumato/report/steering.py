"""What the verdict and the report say of splits and merges: those made, and those worth making."""

from typing import Any

from sfumato.analysis import formatting
from sfumato.families.nested import Split, steps_of
from sfumato.wording import counted

_MOST_RETOLD = 3  # steps in the verdict; the report's chart has them all


def history(model: Any) -> list[str]:
    """A sentence for each split or merge, with the numbers that the clusters had at the time."""
    family, sentences = model.model_.family, []
    n_clusters = family.first_fit.n_clusters
    for step in steps_of(family):
        results = _numbers(step.results(n_clusters))
        if isinstance(step, Split):
            slices = ", which are slices of a continuum" * step.is_continuum
            sentences.append(f"Cluster {step.cluster} was split into {results}{slices}.")
        else:
            sentences.append(f"Clusters {_numbers(step.clusters)} were merged into {results}.")
        n_clusters = step.n_after(n_clusters)
    return sentences


def how_steered(model: Any) -> str:
    """Why a model that was split or merged has its number of clusters. Empty for any other."""
    if not (sentences := history(model)):
        return ""
    if len(sentences) > _MOST_RETOLD:
        sentences = [f"They were split or merged by hand in {len(sentences)} steps."]
    first = counted(model.model_.family.first_fit.n_clusters, "cluster")
    return " ".join([f"The fit had {first}.", *sentences])


def advice_to_split(clusters: list[int]) -> str:
    if len(clusters) == 1:
        found, which = f"Cluster {clusters[0]} holds distinct groups itself", "it"
    else:
        found, which = f"Clusters {_numbers(clusters)} hold distinct groups themselves", "them"
    return f"{found}: open {which} with sfumato split, or split_cluster in Python."


def _numbers(clusters: Any) -> str:
    return formatting.joined(list(map(str, clusters)))
