"""Picking the best items. An item that scores -inf is never picked, and of equal ones the first is."""

import numpy as np

from recbole_mm.events.compiled import compiled, in_blocks
from recbole_mm.events.ragged import Ragged

Found = tuple[np.ndarray, np.ndarray]  # items and their scores [lists, k], best first; unfilled places hold -1 and -inf

_CHUNK = 64  # scores that are compared with the k-th best at once, since most chunks hold no better one
_SCORES_PER_BLOCK = 1 << 23
_ROWS_PER_BLOCK = 256  # with many fewer, a matrix product is bound by reading the items


@compiled
def _is_worse(scores: np.ndarray, one: int, other: int) -> bool:
    return scores[one] < scores[other] or (scores[one] == scores[other] and one > other)


@compiled
def _sift_down(heap: np.ndarray, size: int, node: int, scores: np.ndarray) -> None:
    """Restore a heap of positions whose root is the worst."""
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size and _is_worse(scores, heap[child + 1], heap[child]):
            child += 1
        if not _is_worse(scores, heap[child], heap[node]):
            return
        heap[node], heap[child] = heap[child], heap[node]
        node = child


@compiled
def largest(scores: np.ndarray, k: int) -> np.ndarray:
    """The positions of the k largest of `scores` [n], best first."""
    heap = np.empty(min(k, len(scores)), np.int64)
    size = seen = 0
    while size < len(heap) and seen < len(scores):
        if scores[seen] > -np.inf:
            heap[size] = seen
            size += 1
        seen += 1
    if size == 0:
        return heap[:0]
    for node in range(size // 2, -1, -1):
        _sift_down(heap, size, node, scores)

    for start in range(seen, len(scores), _CHUNK):
        chunk, worst = scores[start : start + _CHUNK], scores[heap[0]]
        has_better = False
        for place in range(len(chunk)):
            has_better |= chunk[place] > worst
        if has_better:
            for place in range(len(chunk)):
                if chunk[place] > worst:
                    heap[0] = start + place
                    _sift_down(heap, size, 0, scores)
                    worst = scores[heap[0]]

    for end in range(size - 1, 0, -1):  # heapsort
        heap[0], heap[end] = heap[end], heap[0]
        _sift_down(heap, end, 0, scores)
    return heap[:size]


@compiled
def top_k(scores: np.ndarray, k: int) -> Found:
    """The k best of each row of `scores` [lists, I]."""
    items, values = np.full((len(scores), k), -1, np.int64), np.full((len(scores), k), -np.inf, np.float32)
    for row in range(len(scores)):
        for place, item in enumerate(largest(scores[row], k)):
            items[row, place], values[row, place] = item, scores[row, item]
    return items, values


def forbid(scores: np.ndarray, hidden: Ragged, allowed: np.ndarray | None) -> None:
    """Give -inf to each row's `hidden` items, and to those that `allowed` ([I] or [lists, I]) does not mark."""
    if allowed is not None:
        np.copyto(scores, -np.inf, where=~allowed)
    scores[hidden.owners, hidden.items] = -np.inf


def rows_per_block(n_items: int) -> int:
    """How many lists to score at once."""
    return max(1, min(_ROWS_PER_BLOCK, _SCORES_PER_BLOCK // n_items))


def nearest(queries: np.ndarray, items: np.ndarray, k: int) -> Found:
    """For each query, the k `items` with the largest dot product."""
    k = min(k, len(items))
    blocks = in_blocks(lambda rows: top_k(queries[rows] @ items.T, k), len(queries), rows_per_block(len(items)))
    return stacked(blocks, k)


def stacked(blocks: list[Found], k: int) -> Found:
    """The lists of several blocks as one."""
    if len(blocks) == 1:
        return blocks[0]
    none = np.empty((0, k), np.int64), np.empty((0, k), np.float32)
    items, scores = zip(none, *blocks, strict=True)
    return np.concatenate(items), np.concatenate(scores)
