"""Approximate nearest neighbours through faiss, with their recall measured on a sample."""

import logging
import math

import numpy as np
import torch
from torch import Tensor

from recbole_mm.ops.dense import linear
from recbole_mm.ops.graph import Pattern

MIN_RECALL = 0.95

_SAMPLE = 512  # rows whose exact neighbours measure the recall
_BLOCK_ENTRIES = 1 << 21  # faiss holds 32 bytes of tables for each entry of a query
_MOST_CANDIDATES = 64  # for each neighbour; they are ranked again by exact cosines
_TRAINING_ROWS = 40  # for each cell; faiss warns below 39
_LEAST_GAIN = 0.01  # of recall, for which searching more cells counts as helping
_LARGEST_SHARE = 1 / 4  # of the index's cells; searching more takes about as long as exact search

logger = logging.getLogger(__name__)


def approximate_neighbours(unit: Tensor, k: int) -> tuple[Tensor, Tensor] | None:
    """Cosines and row numbers [n, k] of each unit vector's nearest, itself first.

    The search widens until it finds `MIN_RECALL` of a sample's exact neighbours. If it cannot, the result is None.
    """
    import faiss

    (size, width), n_cells = unit.shape, 2 * math.isqrt(len(unit))
    order = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    pairs, step = math.ceil(width / 2), max(1, _BLOCK_ENTRIES // width)
    index = faiss.index_factory(width, f"Pad{2 * pairs},IVF{n_cells},PQ{pairs}x4fs")
    index.train(unit[order[: _TRAINING_ROWS * n_cells]].numpy())
    for block in unit.split(step):
        index.add(block.numpy())

    def search(rows: Tensor, candidates: int) -> tuple[Tensor, Tensor]:
        queries = unit[rows]
        found = torch.from_numpy(index.search(queries.numpy(), candidates * k)[1])
        found = torch.cat([rows[:, None], found.masked_fill(found == rows[:, None], -1)], 1)  # -1 is an unfilled place
        offsets = torch.arange(len(rows) + 1) * found.shape[1]
        cosines = Pattern(offsets, found.clamp_min(0).flatten(), (len(rows), size)).dots(queries, unit).view_as(found)
        cosines = cosines.masked_fill(found < 0, -math.inf)
        cosines[:, 0] = math.inf
        best, places = cosines.topk(k)
        return best.clamp_(max=1), found.gather(1, places)

    sample, cells = order[-_SAMPLE:], faiss.extract_index_ivf(index)
    limits = torch.cat([linear(unit[rows], unit).topk(k).values[:, -1:] for rows in sample.split(64)]) - 1e-5
    cells.nprobe, candidates, before = 4, 4, 0.0
    while cells.nprobe <= _LARGEST_SHARE * n_cells and candidates <= _MOST_CANDIDATES:
        recall = (search(sample, candidates)[0] >= limits)[:, 1:].float().mean().item()  # an item itself does not count
        if recall >= MIN_RECALL:
            parts = (search(rows, candidates) for rows in torch.arange(size).split(step))
            cosines, rows = map(torch.cat, zip(*parts, strict=True))
            if cosines.isfinite().all():
                logger.info("Neighbours of %s items are approximate: recall %.3f on a sample.", f"{size:,}", recall)
                return cosines, rows
        if recall - before < _LEAST_GAIN:  # in tight clusters, it finds the right cells but cannot order their items
            candidates *= 2
        cells.nprobe, before = 2 * cells.nprobe, recall
    logger.info("No index reaches a recall of %s on these %s vectors. Searching exactly.", MIN_RECALL, f"{size:,}")
    return None


def cells(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres of k-means with 2 sqrt(n) cells, and each vector's cell."""
    import faiss

    means = faiss.Kmeans(
        vectors.shape[1], 2 * math.isqrt(len(vectors)), niter=8, max_points_per_centroid=64, min_points_per_centroid=1
    )
    means.train(vectors)
    return np.asarray(means.centroids), means.assign(vectors)[1].astype(np.int32)
