"""How the clusters of one solution become those of a finer one."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from sfumato.analysis.describe.description import Description, describe_scored
from sfumato.analysis.describe.traits import Trait, find_traits
from sfumato.analysis.profiles import Answers
from sfumato.analysis.resampling.stability import is_large_job, shared_weight
from sfumato.analysis.resampling.subsamples import Pool, Refit
from sfumato.analysis.scored import Scored
from sfumato.arrays import Array
from sfumato.columns.encoding.encoder import collect

_TRAITS, _TERMS = 3, 6
_CLOSE = 0.8  # of the chosen number's score; a finer solution below it only cuts up noise


def matching_order(shared: Array) -> Array:
    """The finer clusters in the order of the coarser ones that they continue, then the new ones.

    `shared` is (coarser, finer). As many rows as possible keep their number.
    """
    kept = linear_sum_assignment(shared, maximize=True)[1]
    by_size = np.argsort(-shared.sum(axis=0), kind="stable")
    return np.concatenate([kept, by_size[~np.isin(by_size, kept)]])


class Solution(NamedTuple):
    """Clusters as they are shown."""

    numbers: Array  # (clusters,) what each is called
    description: Description


class Split(NamedTuple):
    """A new cluster. Clusters go by the numbers that are shown."""

    new: int
    share: float  # of all rows
    sources: list[tuple[int, float]]  # coarser clusters, with the share of its rows from each
    traits: list[Trait]  # `by_cluster` is for it, then for what its main source has become


class Step(NamedTuple):
    flows: Array  # (coarser, finer) shares of all rows
    splits: list[Split]


class Lineage(NamedTuple):
    solutions: list[Solution]  # the coarsest first
    steps: list[Step]  # between each and the next


def lineage_of(
    scored: list[Scored], answers: Answers, anchor: int | None, terms: Sequence[Hashable] | None
) -> Lineage:
    """The same rows under ever more clusters. The others are numbered to match `scored[anchor]`.

    Without an anchor, all match already.
    """
    weights, answers = scored[0].rows.weights, replace(answers, tables=answers.tables[:1])
    shared = [
        shared_weight(coarse.labels, fine.labels, weights, (coarse.n_clusters, fine.n_clusters))
        for coarse, fine in pairwise(scored)
    ]
    numbers = [np.arange(rows.n_clusters) for rows in scored]
    if anchor is not None:
        numbers = _numbers(shared, anchor, scored[anchor].n_clusters)
    solutions = [
        Solution(own, describe_scored(rows, terms=terms, answers=answers))
        for own, rows in zip(numbers, scored, strict=True)
    ]
    steps = [_step(own, *pair) for own, pair in zip(shared, pairwise(solutions), strict=True)]
    return Lineage(solutions, steps)


def _numbers(shared: list[Array], anchor: int, n_clusters: int) -> list[Array]:
    numbers = [np.arange(n_clusters)]
    for finer in shared[anchor:]:
        in_order = np.append(numbers[-1], np.arange(*finer.shape))
        numbers.append(in_order[np.argsort(matching_order(finer))])
    for coarser in reversed(shared[:anchor]):
        numbers.insert(0, numbers[0][matching_order(coarser)[: len(coarser)]])
    return numbers


def _step(shared: Array, coarse: Solution, fine: Solution) -> Step:
    flows, splits = shared / shared.sum(), []
    for new in np.flatnonzero(~np.isin(fine.numbers, coarse.numbers) & flows.any(axis=0)):
        share, sources = flows[:, new].sum(), np.argsort(-flows[:, new], kind="stable")
        rest = fine.numbers.tolist().index(coarse.numbers[sources[0]])
        drawn = [(int(coarse.numbers[own]), flows[own, new] / share) for own in sources]
        traits = _parting_traits(fine.description, [int(new), rest])
        splits.append(Split(int(fine.numbers[new]), share, drawn, traits))
    return Step(flows, splits)


def _parting_traits(description: Description, pair: list[int]) -> list[Trait]:
    """The strongest traits of two clusters when they are taken alone, one for a column."""
    alone = description.profiles.of(pair)
    if not alone.weight.all():
        return []
    most = _TERMS if description.counts_terms else _TRAITS
    kept: list[Trait] = []
    for trait in sorted(find_traits(alone, description.names, most), key=lambda t: -t.strength):
        if not any(_repeats(trait, other) for other in kept):
            kept.append(trait)
    return kept[:most]


def _repeats(trait: Trait, other: Trait) -> bool:
    """A column that recodes another has the same figures, which others have only at 0 and 1."""
    figures = trait.by_cluster
    is_copy = np.allclose(figures, other.by_cluster) and not np.allclose(figures, figures.round())
    return trait.column == other.column or is_copy


def lineage_of_models(
    scored: Scored, answers: Answers, models: Iterable[Any], terms: Sequence[Hashable] | None
) -> Lineage:
    """For models of one table, whose numbers match."""

    def under(model: Any) -> Scored:
        if scored.has_table_model:
            membership, labels = collect(scored.rows, model.model_.memberships)
        else:
            membership, labels = model.membership_, model.labels_
        return replace(scored, estimator=model, membership=membership, labels=labels)

    return lineage_of(list(map(under, models)), answers, None, terms)


def neighbours_of(
    scored: Scored, answers: Answers, scores: dict[int, float], terms: Sequence[Hashable] | None
) -> Lineage | None:
    """The solution between the best coarser one and a finer one that came close, fitted here.

    A coarser one scores low beside distinct groups, and still shows which of them belong together.
    """
    own, model = scored.n_clusters, scored.estimator
    if own == 1 or not (scores and scored.has_table_model):
        return None
    least = _CLOSE * scores.get(own, 0)
    sides = (
        [k for k in scores if 1 < k < own],
        [k for k in scores if k > own and scores[k] >= least],
    )
    numbers = [max(side, key=scores.__getitem__) for side in sides if side]
    pool = Pool.of_table(scored.rows, own, np.random.default_rng(0))
    if is_large_job(pool, own):  # two more fits would take longer than the one that was asked for
        return None
    seed = model.random_state if isinstance(model.random_state, int) else 0
    refits = pool.map(lambda k: pool.refit(model, pool.whole, k, seed), numbers)
    found = {own: Refit(scored.labels[pool.positions], scored.membership[pool.positions])}
    found |= {k: refit for k, refit in zip(numbers, refits, strict=True) if refit}
    if len(found) == 1:
        return None
    on_pool = replace(scored, rows=pool.rows, positions=scored.positions[pool.positions])
    solutions = [
        replace(on_pool, labels=found[k].labels, membership=found[k].probabilities)
        for k in sorted(found)
    ]
    return lineage_of(solutions, answers.take(pool.positions), sorted(found).index(own), terms)
