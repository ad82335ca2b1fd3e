"""The verdict on a fit, of clusters or of an admixture, in words that need no statistics."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.admixture.mixing import LOOKS_MIXED
from sfumato.analysis.admixture.sources import UNMIXED_PROPORTION
from sfumato.analysis.describe.response_style import ResponseStyle
from sfumato.analysis.resampling.compare import Comparison
from sfumato.columns.logs.repeats import repeated_id_sentence
from sfumato.estimators.distances import takes_distances
from sfumato.report.admixture import SourceFindings
from sfumato.report.findings import Findings
from sfumato.report.steering import advice_to_split, how_steered
from sfumato.wording import counted

_MOST_NAMED = 8  # clusters or sources in one sentence
_LEAST_PURE_ROWS = 3  # for a source to count as seen unmixed
_UNMIXED = formatting.percent(UNMIXED_PROPORTION)


class Answer(NamedTuple):
    """One of the three boxes at the top of the report."""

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
    """The verdict's three sentences, each with its question and a short form."""
    if isinstance(findings, SourceFindings):
        return [_mixing(findings), _number_of_sources(findings), _pure_rows(findings)]
    structure = _structure(findings)
    if nuisance := findings.nuisance:
        tone = "bad" if structure.tone == "bad" else "mixed"
        first = f"{structure.sentence} " * (tone == "bad")
        short = structure.short if first else "It may be a batch effect"
        structure = Answer(structure.question, short, first + nuisance.sentence, tone)
    elif style := _response_style(findings):
        sentence = f"{structure.sentence} {style.sentence}"
        structure = Answer(structure.question, "It may be response style", sentence, "mixed")
    if findings.repeated_id is not None:
        sentence = f"{repeated_id_sentence(findings.repeated_id)} {structure.sentence}"
        tone = "bad" if structure.tone == "bad" else "mixed"
        structure = Answer(structure.question, "The rows are lines of a log", sentence, tone)
    number = _number_of_clusters(findings)
    if findings.splittable:
        sentence = f"{number.sentence} {advice_to_split(findings.splittable)}"
        number = Answer(number.question, "There are more inside", sentence, "mixed")
    return [structure, number, _reliability(findings)]


def headline(findings: Findings) -> str:
    n_clusters, grades = findings.n_clusters, findings.stability["grade"]
    n_stable = int((grades == "stable").sum())
    if n_clusters == 1:
        is_noise = findings.choice.structure == "none"
        return "No clusters were found" if is_noise else "All rows in one cluster"
    if _has_collapsed(findings):
        return "The fit failed: its clusters are all the same"
    if findings.repeated_id is not None:
        return f"{n_clusters} clusters of a log's lines, not of its IDs"
    if findings.choice.structure == "none":
        if n_stable == n_clusters:
            return f"{n_clusters} clusters that repeat, but may not be natural groups"
        return "No real clusters were found"
    if nuisance := findings.nuisance:
        return f"{n_clusters} clusters that largely follow {nuisance.title}"
    if restated := findings.description.restated_columns:
        columns = "one column" if len(restated) == 1 else f"{len(restated)} columns"
        return f"{n_clusters} clusters that mostly restate {columns}"
    if style := _response_style(findings):
        return f"{n_clusters} clusters that mostly differ in {style.what}"
    if (grades == "unknown").all():
        return f"{n_clusters} clusters, not tested for stability"
    what = "slices of a continuum" if findings.choice.structure == "continuum" else "clusters"
    if n_stable == n_clusters:
        return f"{n_clusters} {what}, {'both' if n_clusters == 2 else 'all'} stable"
    if n_stable:
        return f"{n_clusters} {what}, of which {n_stable} {'is' if n_stable == 1 else 'are'} stable"
    if takes_distances(findings.model):
        return f"{n_clusters} {what}, none stable"
    return f"A real pattern, but its {n_clusters} clusters are only a rough guide"


def _has_collapsed(findings: Findings) -> bool:
    """Whether every pair of clusters coincides."""
    return 0 < len(findings.coinciding) == findings.n_clusters * (findings.n_clusters - 1) // 2


def _response_style(findings: Findings) -> ResponseStyle | None:
    """The response style, if the clusters are real. Clusters of noise differ in mean rating too."""
    is_moot = findings.choice.structure == "none" or _has_collapsed(findings)
    return None if is_moot else findings.description.response_style


def _structure(findings: Findings) -> Answer:
    question, structure = "Is the structure real?", findings.choice.structure
    if structure is None:
        sentence = "The structure was not tested against chance, which needs the table's columns."
        return Answer(question, "Not tested", sentence, "plain")
    if structure == "none":
        return Answer(question, "No", _no_structure_sentence(findings), "bad")
    if findings.looks_mixed:
        return Answer(question, "Yes, but rows look mixed", LOOKS_MIXED, "mixed")
    if restated := findings.description.restated_columns:
        names = formatting.joined([f"“{formatting.column_text(name)}”" for name in restated])
        sentence = (
            f"The structure is weak: the clusters split on {names} "
            "and differ little in anything else."
        )
        return Answer(question, "Weakly", sentence, "mixed")
    if structure == "continuum":
        return Answer(question, "A continuum", _continuum_sentence(findings), "mixed")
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


def _no_structure_sentence(findings: Findings) -> str:
    sentence = (
        "No structure was found: the rows group no better than they do with each column shuffled."
    )
    if findings.n_clusters == 1:
        return sentence
    if (findings.stability["grade"] == "stable").any():
        sentence += " A split can repeat even so, as one on a single answer does."
    return f"{sentence} Do not read the clusters as natural groups on this evidence."


def _continuum_sentence(findings: Findings) -> str:
    sentence = (
        "The rows form a continuum: the columns go together, but no gap was found between groups."
    )
    if takes_distances(findings.model):
        sentence = "The rows form one cloud, which may be noise: no gap was found between groups."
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


def _number_of_clusters(findings: Findings) -> Answer:
    n_clusters, scores = findings.n_clusters, findings.choice.scores
    question = f"Why {counted(n_clusters, 'cluster')}?"
    if steered := how_steered(findings.model):
        return Answer(question, "Changed by hand", steered, "plain")
    if findings.comparison:
        short = "Chosen by hand" if findings.comparison.by_hand else "Best of the range"
        return Answer(question, short, why_chosen(findings.comparison), "plain")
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
    last = max(k for k in scores if k - 1 in scores or k == min(scores))
    best, tried = ranked[0], f"{min(scores)} to {last}"
    if best > last:
        gap = f"The rows fall into {best} clusters with a clear gap between them"
        sentence = f"{gap}, which score higher than any number from {tried}."
        if was_chosen:
            return Answer(question, "The best fit", sentence, "plain")
        return Answer(question, "Set by hand", f"{asked}. {sentence}", "plain")
    tied = [k for k in findings.choice.tied if k != best]
    if was_chosen:
        sentence = (
            f"Every number of clusters from {tried} was tried, and {best} kept them apart best."
        )
        if tied:
            others = formatting.joined(list(map(str, tied)))
            sentence += f" It ties with {others}, so choose by which is of most use."
            return Answer(question, "A tie", sentence, "plain")
        return Answer(
            question, "The best fit", f"{sentence} The next best was {ranked[1]}.", "plain"
        )
    if n_clusters in tied:
        sentence = f"{asked}, which ties with {best}, the best of {tried}."
    elif n_clusters == best:
        sentence = f"{asked}, which is also the best of {tried}."
    else:
        sentence = f"{asked}. Of the numbers from {tried}, {best} keeps them apart best."
    return Answer(question, "Set by hand", sentence, "plain")


def _reliability(findings: Findings) -> Answer:
    question, grades = "Which clusters can you rely on?", findings.stability["grade"]
    n_stable, n_clusters = int((grades == "stable").sum()), findings.n_clusters
    if n_clusters == 1:
        return Answer(question, "Does not apply", "One cluster has no stability to test.", "plain")
    if findings.coinciding:
        which = (
            "All clusters"
            if _has_collapsed(findings)
            else _list_clusters(list(findings.coinciding[0]))
        )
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
            who = "every cluster" if len(clusters) == n_clusters else _list_clusters(clusters)
            all_unstable = grade == "unstable" and len(clusters) == n_clusters
            parts.append("no cluster came back" if all_unstable else f"{who} {outcome}")
    sentence = f"In fresh fits to random halves of the rows, {'; '.join(parts)}."
    if n_stable == n_clusters:
        return Answer(question, "Both" if n_clusters == 2 else "All of them", sentence, "good")
    if n_stable:
        return Answer(question, f"{n_stable} of {n_clusters}", sentence, "mixed")
    partly = (grades == "fair").any()
    return Answer(
        question, "None fully" if partly else "None", sentence, "mixed" if partly else "bad"
    )


def _list_clusters(clusters: list[int]) -> str:
    if len(clusters) > _MOST_NAMED:
        return f"{len(clusters)} clusters"
    return f"cluster{'s' * (len(clusters) > 1)} {formatting.joined(list(map(str, clusters)))}"


def why_chosen(comparison: Comparison) -> str:
    """Why the chosen solution was preferred to the others that were compared."""
    automatic = comparison.choice.n_clusters
    if comparison.by_hand:
        numbers = formatting.joined(list(map(str, comparison.models)))
        return f"Of {numbers} clusters, {comparison.chosen} was chosen by hand."
    if comparison.is_by_bic:
        numbers = formatting.joined(list(map(str, comparison.models)))
        return f"Of {numbers} classes, {comparison.chosen} has the lowest BIC."
    if automatic == comparison.chosen == 1:
        return "One cluster was chosen, since any split of the rows would be arbitrary."
    not_compared = f" The automatic choice, {automatic}, was not among them."
    return _why_best(comparison) + ("" if automatic in comparison.models else not_compared)


def _why_best(comparison: Comparison) -> str:
    summary, chosen = comparison.summary, comparison.chosen
    has_no_unstable = summary["grade"].isin(["stable", "fair"])
    start = f"Of {formatting.joined(list(map(str, summary.index)))} clusters, {chosen}"
    scores = summary["score"].fillna(-np.inf)
    best = "scored best" if np.isfinite(scores[chosen]) else "fitted held-out rows best"
    if not has_no_unstable.any():
        return f"{start} {best}, but no solution had all its clusters come back."
    if (scores[~has_no_unstable] > scores[chosen]).any() or not np.isfinite(scores[chosen]):
        return f"{start} {best} among those with no unstable cluster."
    return f"{start} {best}."


def source_headline(findings: SourceFindings) -> str:
    if findings.n_clusters == 1:
        return "One source: no mixture was found" if findings.choice.scores else "One source"
    sources = counted(findings.n_clusters, "source")
    if not findings.mixed_share:
        return f"{sources}, and no row mixes them"
    return f"{sources}, mixed in {formatting.percent(findings.mixed_share)} of the rows"


def _mixing(findings: SourceFindings) -> Answer:
    question, share = "Are the rows mixed?", formatting.percent(findings.mixed_share)
    if findings.n_clusters == 1:
        return Answer(
            question, "Does not apply", "With one source, every row is wholly of it.", "plain"
        )
    if findings.choice.structure == "none":
        sentence = "One source predicts held-out cells best, so these proportions are noise."
        return Answer(question, "No sign of it", sentence, "bad")
    if not findings.mixed_share:
        sentence = f"In every row, one source makes up {_UNMIXED} or more."
        return Answer(question, "None of them", sentence, "plain")
    sentence = (
        f"Each row is made up of the sources, in proportions. In {share} of the rows, no source "
        f"makes up {_UNMIXED} or more."
    )
    return Answer(question, f"{share} of them", sentence, "plain")


def _number_of_sources(findings: SourceFindings) -> Answer:
    k, scores = findings.n_clusters, findings.choice.scores
    question = f"Why {counted(k, 'source')}?"
    if known := findings.model.known_labels_:
        sentence = f"The labels of known rows gave {counted(len(known), 'source')}"
        more = f", and {k - len(known)} more came from the other rows" * (k > len(known))
        return Answer(question, "Given by labels", f"{sentence}{more}.", "plain")
    if findings.comparison:
        numbers = formatting.joined(list(map(str, findings.comparison.models)))
        how = " by hand" if findings.comparison.by_hand else ", by held-out cells and by refits"
        sentence = f"Of {numbers} sources, {k} were chosen{how}."
        if findings.choice.n_clusters != k:
            sentence += (
                f" By held-out cells alone, the best number is {findings.choice.n_clusters}."
            )
        return Answer(question, "Best of the range", sentence, "plain")
    if not scores:
        sentence = (
            f"The number of sources was set to {k}, and not tested. Any number gives proportions, "
            "even for rows of one source; -k auto tries it on held-out cells."
        )
        return Answer(question, "Set by hand", sentence, "plain")
    sentence = f"Of {min(scores)} to {max(scores)} sources, {k} predicted held-out cells best."
    return Answer(question, "The best fit", sentence, "plain")


def _pure_rows(findings: SourceFindings) -> Answer:
    """A source without nearly pure rows is not identified: a more extreme one fits as well."""
    question, pure = "Is each source seen unmixed?", findings.description.sizes["pure"]
    if findings.n_clusters == 1:
        return Answer(question, "Does not apply", "One source has no other to mix with.", "plain")
    if not (unseen := pure.index[pure < _LEAST_PURE_ROWS].tolist()):
        sentence = (
            f"Every source makes up {_UNMIXED} or more of several rows, which "
            "pin it down. Proportions are relative to these rows, which may be mixtures themselves."
        )
        return Answer(question, "Yes", sentence, "good")
    which = formatting.joined(list(map(str, unseen))) if len(unseen) <= _MOST_NAMED else ""
    which = f"source{'s' * (len(unseen) > 1)} {which}" if which else f"{len(unseen)} sources"
    sentence = (
        f"Hardly any row is {_UNMIXED} or more of {which}. Such a source is "
        "inferred from mixtures, so its proportions are less exact."
    )
    return Answer(question, f"{len(pure) - len(unseen)} of {len(pure)}", sentence, "mixed")
