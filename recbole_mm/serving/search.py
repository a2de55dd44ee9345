"""Exact top-k by dot product, in bounded memory."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

T = TypeVar("T")
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, columns and values

_SCORES_PER_BLOCK = 1 << 20
_MIN_BLOCK = 64  # with fewer queries, a matrix product is bound by reading the items
_BLAS_LOCK = threading.Lock()  # a second call would take the lowered number of threads for the one to restore


@dataclass(frozen=True)
class Ragged:
    """Lists of item numbers, laid end to end. List r is `items[offsets[r]:offsets[r + 1]]`."""

    offsets: np.ndarray
    items: np.ndarray

    @classmethod
    def grouped(cls, owners: np.ndarray, items: np.ndarray, n_lists: int) -> Self:
        order = owners.argsort(stable=True)
        return cls(owners[order].searchsorted(np.arange(n_lists + 1)), items[order])

    def __getitem__(self, row: int | np.integer) -> np.ndarray:
        return self.items[self.offsets[row] : self.offsets[row + 1]]

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> np.ndarray:
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def fits(self, n_lists: int, n_items: int) -> bool:
        return bool(
            self.offsets.shape == (n_lists + 1,)
            and (np.diff(self.offsets, prepend=0) >= 0).all()
            and self.items.shape == (self.offsets[-1],)
            and ((self.items >= 0) & (self.items < n_items)).all()
        )

    def take(self, rows: np.ndarray) -> Self:
        """The lists `rows`, where -1 stands for an empty one."""
        lengths, offsets = self.lengths[rows] * (rows >= 0), np.zeros(len(rows) + 1, np.int64)
        lengths.cumsum(out=offsets[1:])
        return type(self)(
            offsets, self.items[np.arange(offsets[-1]) + (self.offsets[rows] - offsets[:-1]).repeat(lengths)]
        )

    def entries(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each entry of the lists `rows`, its list's position in `rows`, and its item."""
        taken = self.take(rows)
        return taken.owners, taken.items

    def joined(self, other: Self) -> Self:
        """Each list, followed by that of `other`."""
        owners, items = np.concatenate([self.owners, other.owners]), np.concatenate([self.items, other.items])
        return self.grouped(owners, items, len(self.lengths))

    def where(self, kept: np.ndarray) -> Self:
        return type(self)(np.concatenate([[0], kept.cumsum()])[self.offsets], self.items[kept])


def largest(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's k largest entries, in no order. They lie in the k groups with the largest maxima."""
    rows, width = np.arange(len(scores))[:, None], scores.shape[1]
    k = min(k, width)
    depth = max(1, math.isqrt(width // (3 * k)))
    n_groups = width // depth
    groups = scores[:, : depth * n_groups].reshape(-1, depth, n_groups).max(axis=1).argpartition(-k)[:, -k:]
    columns = (groups[:, None] + n_groups * np.arange(depth)[:, None]).reshape(len(scores), -1)
    columns = np.hstack([columns, np.arange(depth * n_groups, width) + 0 * rows])
    return columns[rows, scores.take(columns + rows * width).argpartition(-k)[:, -k:]]


def in_order(items: np.ndarray, scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k best, best first, and of equals the first item."""
    best = np.arange(len(items))[:, None], np.lexsort((items, -scores))[:, :k]
    return items[best], scores[best]


def in_parallel(work: Callable[[slice], T], blocks: Sequence[slice]) -> list[T]:
    """Map `work` over the blocks. It takes over BLAS's threads, so that more than the products runs in parallel."""
    if len(blocks) <= 1:
        return list(map(work, blocks))
    from threadpoolctl import ThreadpoolController

    with _BLAS_LOCK:
        blas = ThreadpoolController().select(user_api="blas")
        count = max((library["num_threads"] for library in blas.info()), default=1)
        with blas.limit(limits=1), ThreadPoolExecutor(count) as pool:
            return list(pool.map(work, blocks))


def in_blocks(work: Callable[[slice], T], size: int, step: int) -> list[T]:
    """`in_parallel` over `size` rows, `step` at a time."""
    return in_parallel(work, [slice(start, start + step) for start in range(0, size, step)])


def search(
    queries: np.ndarray,
    items: np.ndarray,
    k: int,
    hidden: Ragged | None = None,
    rows: np.ndarray | None = None,
    allowed: np.ndarray | None = None,
    extra: Callable[[np.ndarray], Entries] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers and scores [queries, k] of the best items, best first. Unfilled places score -inf.

    Query q leaves out the list `rows[q]` of `hidden`, or else its list q. `allowed` [items] marks those that may occur.
    `extra` gives, for some of `rows`, entries to add to their scores.
    """
    rows = np.arange(len(queries)) if rows is None else rows
    numbers = places = None
    if allowed is not None:
        numbers, places = np.flatnonzero(allowed), np.where(allowed, allowed.cumsum() - 1, -1)
        items = items[numbers]
    k = min(k, len(items))
    found, values = np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32)
    if k == 0:
        return found, values
    width = len(items) + 1  # with a spare last column for items that are not allowed
    step = max(_MIN_BLOCK, _SCORES_PER_BLOCK // width)

    def fill(block: slice) -> None:
        scores = np.empty((len(queries[block]), width), np.float32)
        np.matmul(queries[block], items.T, out=scores[:, : len(items)])
        scores[:, len(items) :] = -np.inf
        if extra is not None:
            owners, columns, added = extra(rows[block])
            np.add.at(scores.ravel(), owners * width + (columns if places is None else places[columns] % width), added)
        if hidden is not None:
            owners, columns = hidden.entries(rows[block])
            scores[owners, columns if places is None else places[columns]] = -np.inf
        found[block], values[block] = in_order(best := largest(scores, k), np.take_along_axis(scores, best, 1), k)

    in_blocks(fill, len(queries), step)
    found[values == -np.inf] = 0
    return found if numbers is None else numbers[found], values
