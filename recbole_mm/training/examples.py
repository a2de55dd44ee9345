"""What a scorer is fitted on: the candidates of validation's queries, with those that their users went on to take."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recbole_mm.bundle.stages import Stages
from recbole_mm.evaluation.queries import Queries
from recbole_mm.evaluation.unpadding import lists_of, people_of
from recbole_mm.events.compiled import in_blocks
from recbole_mm.events.ragged import Ragged
from recbole_mm.reranking import candidates as drawing
from recbole_mm.reranking.features import stacked
from recbole_mm.reranking.reranker import Batch
from recbole_mm.reranking.signals import STALE

_QUERIES_PER_ROUND = 2048  # after each, it is checked whether there are enough examples
_FEWEST_QUERIES, _MOST_QUERIES = 10_000, 40_000  # that are tried; the more, the fewer items there are
_MOST_SCORES = 2 * 10**9


class Block(NamedTuple):
    """Some examples, each a query that has a positive among its C candidates."""

    users: np.ndarray  # [N]
    features: np.ndarray  # [N, C, F], float16
    lists: np.ndarray  # [N, L, C] marks the candidates of each list: those that are new to the user, and perhaps all
    taken: np.ndarray  # [N, C]


@dataclass(frozen=True, eq=False)
class Examples:
    block: Block
    names: tuple[str, ...]  # of the features; the first is the first stage's score
    sources: Mapping[str, int]
    n_unsold: int
    n_unsold_taken: int


def _block(stages: Stages, queries: Queries, sources: Mapping[str, int], with_repeats: bool) -> tuple[Block, tuple]:
    second = stages.second
    assert second is not None
    people, limits = people_of(stages, queries)
    batch = Batch(queries.question, people.histories, people.other_items)
    scores = stages.first.scores(people)
    scale = drawing.standardise(second.facts, scores)
    (limits._replace(hidden=Ragged.empty(len(people))) if with_repeats else limits).forbid(scores)
    priors = np.where(second.facts.newness == STALE, -np.inf, 0).astype(np.float32)
    candidates = drawing.draw(sources, second.facts, second.behaviour(batch), scores, scale, priors)

    taken = lists_of(queries.positives, len(stages.first.items)).positions_of(candidates.items) >= 0
    is_candidate = candidates.items >= 0
    lists = [is_candidate]
    if with_repeats:
        lists.insert(0, is_candidate & (limits.hidden.positions_of(candidates.items) < 0))
    kept = np.flatnonzero(taken.any(axis=1))
    described = kept if len(kept) else np.zeros(1, int)  # even without an example, the features' names are needed
    features = second.features(queries.question, second.behaviour(batch.take(described)), candidates.take(described))
    values = stacked(features, tuple(features))[: len(kept)].mT.clip(-1e4, 1e4).astype(np.float16, order="C")
    return Block(queries.users[kept], values, np.stack(lists, axis=1)[kept], taken[kept]), tuple(features)


def _joined(blocks: list[Block]) -> Block:
    """With the candidates padded to one width. The list is emptied, so that only one block is ever held twice."""
    size, width = sum(len(block.users) for block in blocks), max(block.taken.shape[1] for block in blocks)
    n_features, n_lists = blocks[0].features.shape[2], blocks[0].lists.shape[1]
    whole = Block(
        np.concatenate([block.users for block in blocks]),
        np.zeros((size, width, n_features), np.float16),
        np.zeros((size, n_lists, width), bool),
        np.zeros((size, width), bool),
    )
    while blocks:
        block = blocks.pop()
        rows, columns = slice(size - len(block.users), size), slice(block.taken.shape[1])
        whole.features[rows, columns], whole.taken[rows, columns] = block.features, block.taken
        whole.lists[rows, :, columns], size = block.lists, rows.start
    return whole


def gather_examples(
    stages: Stages, queries: Queries, sources: Mapping[str, int], with_repeats: bool, most_candidates: int
) -> Examples:
    """From a fixed sample of the `queries`, until their examples have `most_candidates`.

    `with_repeats`, the items that the queries hide are candidates too, and each example has a second list with them.
    """
    first = stages.first
    n_tried = np.clip(_MOST_SCORES // len(first.items), _FEWEST_QUERIES, _MOST_QUERIES)
    order = np.random.default_rng(0).permutation(len(queries))[:n_tried]
    blocks: list[Block] = []
    for rows in np.split(order, range(_QUERIES_PER_ROUND, len(order), _QUERIES_PER_ROUND)):
        some = queries.take(rows)

        def of_block(span: slice, some: Queries = some) -> tuple[Block, tuple]:
            return _block(stages, some.take(np.arange(span.start, span.stop)), sources, with_repeats)

        found = in_blocks(of_block, len(rows), stages.block_size(0))
        blocks += [block for block, _ in found]
        names = found.pop()[1]
        if sum(block.taken.size for block in blocks) >= most_candidates:
            break
    del found
    taken_items = np.unique(lists_of(queries.positives, len(first.items)).items)
    n_unsold_taken = np.count_nonzero(first.newness[taken_items[taken_items >= first.n_sold] - first.n_sold] != STALE)
    return Examples(_joined(blocks), names, sources, int(np.count_nonzero(first.newness != STALE)), int(n_unsold_taken))
