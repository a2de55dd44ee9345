"""The lists that serving would give for some queries. They can follow a history, and have a second stage."""

from collections.abc import Sequence

import numpy as np

from recbole_mm.bundle.stages import Stages
from recbole_mm.evaluation.queries import Queries
from recbole_mm.evaluation.unpadding import padded, people_of
from recbole_mm.events.compiled import in_blocks
from recbole_mm.events.top_k import Found


def _with_ties_lost(found: Found, queries: Queries) -> np.ndarray:
    """Move each query's one positive behind the items that score the same."""
    items, scores = found
    is_positive = padded(items) == queries.positives.indices[:, None]
    return np.take_along_axis(items, np.lexsort((is_positive, -scores)), 1)


def _of_block(stages: Stages, queries: Queries, k: int) -> list[np.ndarray]:
    people, limits = people_of(stages, queries)
    scores = stages.first.scores(people)
    depth = k
    if queries.ties_lose and queries.candidates is not None:
        depth = max(k, np.diff(queries.candidates.indptr).max())
    found = [stages.rank_first_stage(people, scores.copy() if stages.second else scores, depth, limits)]
    if stages.second:
        found.append(stages.rank_scores(people, scores, depth, limits, stages.questions(people, queries.question)))
    return [padded(_with_ties_lost(own, queries) if queries.ties_lose else own[0])[:, :k] for own in found]


def served_lists(folds: Sequence[Stages], queries: Queries, k: int) -> np.ndarray:
    """[stages, queries, k]: the first stage's lists, and then the second's. An unfilled place has the padding.

    The `folds` differ in their scorers. User u gets those of fold u modulo their number.
    """
    lists = np.zeros((2 if folds[0].second else 1, len(queries), k), np.int64)
    for fold, stages in enumerate(folds):
        rows = np.flatnonzero(queries.users % len(folds) == fold)

        def fill(block: slice, stages: Stages = stages, rows: np.ndarray = rows) -> None:
            lists[:, rows[block]] = _of_block(stages, queries.take(rows[block]), k)

        in_blocks(fill, len(rows), stages.block_size(k))
    return lists
