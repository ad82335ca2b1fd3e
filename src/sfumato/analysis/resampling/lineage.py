"""How clusters split from one solution to a finer one, for the flow diagram of the report."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from sfumato.analysis.describe.description import Description, describe_scored
from sfumato.analysis.describe.traits import Trait, find_traits
from sfumato.analysis.profiles import EncodedAnswers
from sfumato.analysis.resampling.stability import is_large_job, shared_weight
from sfumato.analysis.resampling.subsamples import Refit, Resampler
from sfumato.analysis.scored import ScoredTable
from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoding.encoder import collect

_N_TRAITS, _N_TERMS = 3, 6  # shown for a split; terms are shorter, so more of them fit
# A finer solution is shown only if it reaches this share of the chosen solution's score.
_MIN_RELATIVE_SCORE = 0.9  # a knee puts the chosen number further ahead than this


class NumberedSolution(NamedTuple):
    """One solution, with cluster numbers that match those of its neighbours."""

    numbers: Array  # (clusters,) the number shown for each
    description: Description


class Split(NamedTuple):
    """A cluster that is new in the finer solution. All numbers are those that are shown."""

    new: int
    share: float  # of all rows
    sources: list[tuple[int, float]]  # coarser clusters, with the share of its rows from each
    traits: list[Trait]  # `by_cluster` has the new cluster, then the remainder of its main source


class Transition(NamedTuple):
    """How rows move from one solution to the next finer one."""

    flows: Array  # (coarser, finer) shares of all rows
    splits: list[Split]


class Lineage(NamedTuple):
    solutions: list[NumberedSolution]  # the coarsest first
    steps: list[Transition]  # between each solution and the next


def lineage_of_models(
    scored: ScoredTable,
    answers: EncodedAnswers,
    models: Iterable[Any],
    terms: Sequence[Hashable] | None,
) -> Lineage:
    """The lineage of the models from `compare`, whose cluster numbers already match."""

    def scored_by(model: Any) -> ScoredTable:
        if scored.fitted_on_table:
            membership, labels = collect(scored.rows, model.model_.memberships)
        else:
            membership, labels = model.membership_, model.labels_
        return replace(scored, estimator=model, membership=membership, labels=labels)

    return _build_lineage(list(map(scored_by, models)), answers, None, terms)


def lineage_of_steps(
    scored: ScoredTable, answers: EncodedAnswers, terms: Sequence[Hashable] | None
) -> Lineage:
    """The lineage of a model that was split or merged: its first fit, and each level since."""
    model = scored.estimator.model_
    levels = model.family.levels()

    def memberships(rows: Matrix) -> tuple[Array, ...]:
        stages = enumerate(model.family.stages(model.apply_transforms(rows)))
        return tuple(membership.T for stage, membership in stages if stage in levels)

    solutions = [
        replace(scored, membership=membership, labels=membership.argmax(axis=1))
        for membership in collect(scored.rows, memberships)
    ]
    return _build_lineage(solutions, answers, None, terms)


def lineage_of_neighbours(
    scored: ScoredTable,
    answers: EncodedAnswers,
    scores: dict[int, float],
    terms: Sequence[Hashable] | None,
) -> Lineage | None:
    """Fit a coarser and a finer solution, and return their lineage with this one, or None.

    The best coarser one is used whatever its score, since it shows which clusters belong together.
    The best finer one is used only if its score is close; otherwise it would only split noise.
    """
    chosen, model = scored.n_clusters, scored.estimator
    if chosen == 1 or not (scores and scored.fitted_on_table):
        return None
    min_score = _MIN_RELATIVE_SCORE * scores.get(chosen, 0)
    coarser = [k for k in scores if 1 < k < chosen]
    finer = [k for k in scores if k > chosen and scores[k] >= min_score]
    numbers = [max(side, key=scores.__getitem__) for side in (coarser, finer) if side]
    resampler = Resampler.from_table(scored.rows, chosen, np.random.default_rng(0))
    if is_large_job(resampler, chosen):  # two more fits would take longer than the user's fit
        return None
    seed = model.random_state if isinstance(model.random_state, int) else 0
    refits = resampler.map(lambda k: resampler.refit(model, resampler.whole, k, seed), numbers)
    positions = resampler.positions
    by_k = {chosen: Refit(scored.labels[positions], scored.membership[positions])}
    by_k |= {k: refit for k, refit in zip(numbers, refits, strict=True) if refit}
    if len(by_k) == 1:
        return None
    sample = replace(scored, rows=resampler.rows, positions=scored.positions[positions])
    solutions = [
        replace(sample, labels=by_k[k].labels, membership=by_k[k].probabilities)
        for k in sorted(by_k)
    ]
    return _build_lineage(solutions, answers.take(positions), sorted(by_k).index(chosen), terms)


def matching_order(shared: Array) -> Array:
    """Order the finer clusters: first the match of each coarser one, then the new ones by size.

    `shared` is their contingency table, (coarser, finer). The matching is the one under which most
    rows keep their cluster number.
    """
    matched = scipy.optimize.linear_sum_assignment(shared, maximize=True)[1]
    by_size = np.argsort(-shared.sum(axis=0), kind="stable")
    return np.concatenate([matched, by_size[~np.isin(by_size, matched)]])


def _build_lineage(
    scored: list[ScoredTable],
    answers: EncodedAnswers,
    anchor: int | None,
    terms: Sequence[Hashable] | None,
) -> Lineage:
    """Link solutions of the same rows, given from coarsest to finest.

    Clusters are renumbered to match `scored[anchor]`. With no anchor they keep their numbers.
    """
    weights, answers = scored[0].rows.weights, replace(answers, tables=answers.tables[:1])
    contingencies = [
        shared_weight(coarse.labels, fine.labels, weights, (coarse.n_clusters, fine.n_clusters))
        for coarse, fine in pairwise(scored)
    ]
    numberings = [np.arange(solution.n_clusters) for solution in scored]
    if anchor is not None:
        numberings = _number_from_anchor(contingencies, anchor, scored[anchor].n_clusters)
    solutions = [
        NumberedSolution(numbers, describe_scored(solution, terms=terms, answers=answers))
        for numbers, solution in zip(numberings, scored, strict=True)
    ]
    steps = [
        _transition(shared, coarse, fine)
        for shared, (coarse, fine) in zip(contingencies, pairwise(solutions), strict=True)
    ]
    return Lineage(solutions, steps)


def _number_from_anchor(contingencies: list[Array], anchor: int, n_clusters: int) -> list[Array]:
    """Each solution's cluster numbers, matched step by step outwards from the anchor."""
    numbers = [np.arange(n_clusters)]
    for finer in contingencies[anchor:]:
        in_order = np.append(numbers[-1], np.arange(*finer.shape))
        numbers.append(in_order[np.argsort(matching_order(finer))])
    for coarser in reversed(contingencies[:anchor]):
        numbers.insert(0, numbers[0][matching_order(coarser)[: len(coarser)]])
    return numbers


def _transition(shared: Array, coarse: NumberedSolution, fine: NumberedSolution) -> Transition:
    flows, splits = shared / shared.sum(), []
    for new in np.flatnonzero(~np.isin(fine.numbers, coarse.numbers) & flows.any(axis=0)):
        share, parents = flows[:, new].sum(), np.argsort(-flows[:, new], kind="stable")
        sibling = fine.numbers.tolist().index(coarse.numbers[parents[0]])
        sources = [(int(coarse.numbers[parent]), flows[parent, new] / share) for parent in parents]
        traits = _distinguishing_traits(fine.description, [int(new), sibling])
        splits.append(Split(int(fine.numbers[new]), share, sources, traits))
    return Transition(flows, splits)


def _distinguishing_traits(description: Description, pair: list[int]) -> list[Trait]:
    """The traits that best tell two clusters apart, at most one for each column."""
    profiles = description.profiles.of(pair)
    if not profiles.weight.all():
        return []
    limit = _N_TERMS if description.counts_terms else _N_TRAITS
    kept: list[Trait] = []
    for trait in sorted(find_traits(profiles, description.names, limit), key=lambda t: -t.strength):
        if not any(_is_duplicate(trait, other) for other in kept):
            kept.append(trait)
    return kept[:limit]


def _is_duplicate(trait: Trait, other: Trait) -> bool:
    """Whether two traits are of one column, or of a column and a recoding of it.

    A recoding shows in equal figures, unless those are 0 or 1, which unrelated columns can share.
    """
    figures = trait.by_cluster
    is_copy = np.allclose(figures, other.by_cluster) and not np.allclose(figures, figures.round())
    return trait.column == other.column or is_copy
