"""The verdict on a fit, in words that need no statistics."""

from typing import NamedTuple

import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.admixture.mixing import LOOKS_MIXED
from sfumato.analysis.describe.response_style import ResponseStyle
from sfumato.report.admixture import SourceFindings, source_answers
from sfumato.report.findings import Findings
from sfumato.report.solutions import why_chosen
from sfumato.wording import counted

_NEARLY_AS_GOOD = 0.95  # of the best score for a number of clusters
_MOST_NAMED = 8


class Answer(NamedTuple):
    question: str
    short: str
    sentence: str  # makes sense without the other two
    tone: str  # "good", "mixed", "bad" or "plain"


def verdict(findings: Findings | SourceFindings) -> list[str]:
    """Three plain answers: is the structure real, why this many clusters, and which ones hold.

    Parameters
    ----------
    findings : Findings
        From `examine`.

    Returns
    -------
    sentences : list of 3 str

    Examples
    --------
    >>> import sfumato.report
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> findings = sfumato.report.examine(model, table)
    >>> sfumato.report.verdict(findings)[0].startswith("The structure is real")
    True
    """
    return [answer.sentence for answer in answers(findings)]


def answers(findings: Findings | SourceFindings) -> list[Answer]:
    if isinstance(findings, SourceFindings):
        return [Answer(*own) for own in source_answers(findings)]
    return [_with_style(findings, _structure(findings)), _number(findings), _reliability(findings)]


def headline(findings: Findings) -> str:
    n_clusters, grades = findings.n_clusters, findings.stability["grade"]
    n_stable = int((grades == "stable").sum())
    if n_clusters == 1:
        is_noise = findings.choice.structure == "none"
        return "No clusters were found" if is_noise else "All rows in one cluster"
    if _has_collapsed(findings):
        return "The fit failed: its clusters are all the same"
    if findings.choice.structure == "none":
        if n_stable == n_clusters:
            return f"{n_clusters} clusters that repeat, but may not be natural groups"
        return "No real clusters were found"
    if restated := findings.description.restated_columns:
        return f"{n_clusters} clusters that mostly restate {_few(len(restated))}"
    if style := _style(findings):
        return f"{n_clusters} clusters that mostly differ in {style.what}"
    if (grades == "unknown").all():
        return f"{n_clusters} clusters, not tested for stability"
    what = "slices of a continuum" if findings.choice.structure == "continuum" else "clusters"
    if n_stable == n_clusters:
        return f"{n_clusters} {what}, {'both' if n_clusters == 2 else 'all'} stable"
    if n_stable:
        return f"{n_clusters} {what}, of which {n_stable} {'is' if n_stable == 1 else 'are'} stable"
    return f"A real pattern, but its {n_clusters} clusters are only a rough guide"


def _few(n_columns: int) -> str:
    return "one column" if n_columns == 1 else f"{n_columns} columns"


def _has_collapsed(findings: Findings) -> bool:
    return 0 < len(findings.coinciding) == findings.n_clusters * (findings.n_clusters - 1) // 2


def _style(findings: Findings) -> ResponseStyle | None:
    """Any cut through noise has levels too."""
    is_moot = findings.choice.structure == "none" or _has_collapsed(findings)
    return None if is_moot else findings.description.response_style


def _with_style(findings: Findings, structure: Answer) -> Answer:
    if (style := _style(findings)) is None:
        return structure
    sentence = f"{structure.sentence} {style.sentence}"
    return Answer(structure.question, "It may be response style", sentence, "mixed")


def _structure(findings: Findings) -> Answer:
    question, found = "Is the structure real?", findings.choice.structure
    if found is None:
        sentence = "The structure was not tested against chance, which needs the table's columns."
        return Answer(question, "Not tested", sentence, "plain")
    if found == "none":
        return Answer(question, "No", _no_structure(findings), "bad")
    if findings.looks_mixed:
        return Answer(question, "Yes, but rows look mixed", LOOKS_MIXED, "mixed")
    if restated := findings.description.restated_columns:
        names = formatting.joined([f"“{formatting.column_text(name)}”" for name in restated])
        sentence = (
            f"The structure is weak: the clusters split on {names} "
            "and differ little in anything else."
        )
        return Answer(question, "Weakly", sentence, "mixed")
    if found == "continuum":
        return Answer(question, "A continuum", _continuum(findings), "mixed")
    grades = findings.stability["grade"]
    if findings.n_clusters == 1:
        sentence = "The rows form distinct groups, but one cluster was asked for."
        return Answer(question, "Groups, but not these", sentence, "mixed")
    if findings.coinciding or _none_is_stable(grades):
        sentence = "The rows form distinct groups, but this fit does not pin them down."
        return Answer(question, "Groups, but not these", sentence, "mixed")
    sentence = "The structure is real: the rows form distinct groups, with few rows between them."
    if grades.isin(["fair", "unstable"]).any():
        sentence += " Not every cluster is such a group."
        return Answer(question, "Yes, in part", sentence, "mixed")
    return Answer(question, "Yes, distinct groups", sentence, "good")


def _none_is_stable(grades: pd.Series) -> bool:
    return not ((grades == "stable").any() or (grades == "unknown").all())


def _no_structure(findings: Findings) -> str:
    sentence = (
        "No structure was found: the rows group no better than they do with each column shuffled."
    )
    if findings.n_clusters == 1:
        return sentence
    if (findings.stability["grade"] == "stable").any():
        sentence += " A split can repeat even so, as one on a single answer does."
    return f"{sentence} Do not read the clusters as natural groups on this evidence."


def _continuum(findings: Findings) -> str:
    sentence = (
        "The rows form a continuum: the columns go together, but no gap was found between groups."
    )
    grades = findings.stability["grade"]
    if findings.n_clusters == 1:
        return sentence
    if findings.coinciding or (grades == "unknown").all():
        return f"{sentence} The clusters are slices of it."
    if (grades == "stable").all():
        return f"{sentence} The clusters are repeatable slices of it, useful as segments."
    if _none_is_stable(grades):
        return f"{sentence} The clusters are slices of it, and another sample may be cut elsewhere."
    return f"{sentence} The clusters are slices of it, and only some of them repeat."


def _number(findings: Findings) -> Answer:
    n_clusters, scores = findings.n_clusters, findings.choice.scores
    question = f"Why {counted(n_clusters, 'cluster')}?"
    if findings.comparison:
        return Answer(question, "Best of the range", why_chosen(findings.comparison), "plain")
    was_chosen = hasattr(findings.model, "k_scores_")
    asked = f"The number of clusters was set to {n_clusters}"
    if findings.choice.structure == "none":
        if was_chosen:
            sentence = "All rows are in one cluster, since any split of them would be arbitrary."
            return Answer(question, "Nothing to split", sentence, "plain")
        sentence = f"{asked}." if n_clusters == 1 else f"{asked}. The automatic choice is 1."
        return Answer(question, "Set by hand", sentence, "plain")
    if len(scores) < 2:
        sentence = "The rows are too few to try other numbers." if was_chosen else f"{asked}."
        return Answer(
            question, "The only choice" if was_chosen else "Set by hand", sentence, "plain"
        )
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    best, tried = ranked[0], f"{min(scores)} to {max(scores)}"
    close = [k for k in ranked[1:] if scores[k] >= _NEARLY_AS_GOOD * scores[best] > 0]
    if was_chosen:
        sentence = (
            f"Every number of clusters from {tried} was tried, and {best} kept them apart best."
        )
        if close:
            sentence += f" {formatting.joined([str(k) for k in sorted(close[:3])])} came close."
        else:
            sentence += f" The next best was {ranked[1]}."
        return Answer(question, "Best, narrowly" if close else "The best fit", sentence, "plain")
    if n_clusters == best or n_clusters in close:
        how = "is also the best" if n_clusters == best else f"is nearly as good as {best}, the best"
        return Answer(question, "Set by hand", f"{asked}, which {how} of {tried}.", "plain")
    sentence = f"{asked}. Of the numbers from {tried}, {best} keeps them apart best."
    return Answer(question, "Set by hand", sentence, "plain")


def _reliability(findings: Findings) -> Answer:
    question, grades = "Which clusters can you rely on?", findings.stability["grade"]
    n_stable, n_clusters = int((grades == "stable").sum()), findings.n_clusters
    if n_clusters == 1:
        return Answer(question, "Does not apply", "One cluster has no stability to test.", "plain")
    if findings.coinciding:
        which = "All clusters" if _has_collapsed(findings) else _named(list(findings.coinciding[0]))
        sentence = f"{which} have the same members. Fit again with fewer clusters, or a lower m."
        return Answer(question, "Refit first", sentence[0].upper() + sentence[1:], "bad")
    if (grades == "unknown").all():
        return Answer(question, "Not tested", "Stability could not be measured.", "plain")
    outcomes = {
        "stable": "came back",
        "fair": "partly came back",
        "unstable": "did not come back",
        "unknown": "had too few rows to test",
    }
    parts = []
    for grade, outcome in outcomes.items():
        if clusters := grades.index[grades == grade].tolist():
            who = "every cluster" if len(clusters) == n_clusters else _named(clusters)
            everywhere = grade == "unstable" and len(clusters) == n_clusters
            parts.append("no cluster came back" if everywhere else f"{who} {outcome}")
    sentence = f"In fresh fits to random halves of the rows, {'; '.join(parts)}."
    if n_stable == n_clusters:
        return Answer(question, "Both" if n_clusters == 2 else "All of them", sentence, "good")
    if n_stable:
        return Answer(question, f"{n_stable} of {n_clusters}", sentence, "mixed")
    partly = (grades == "fair").any()
    return Answer(
        question, "None fully" if partly else "None", sentence, "mixed" if partly else "bad"
    )


def _named(clusters: list[int]) -> str:
    if len(clusters) > _MOST_NAMED:
        return f"{len(clusters)} clusters"
    return f"cluster{'s' * (len(clusters) > 1)} {formatting.joined(list(map(str, clusters)))}"
