"""Splits by RecBole's rules, computed on arrays and on timestamps of full precision."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from recbole_mm.preparation.filters import codes_of
from recbole_mm.preparation.options import Split


def _held_out(sizes: np.ndarray, ratios: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Rows of validation and of test: rounded down, but at least one while training keeps one, test first."""
    valid, test = ((ratio / sum(ratios) * sizes).astype(np.int64) for ratio in ratios[1:])
    test += (test == 0) & (sizes - valid - test > 1)
    valid += (valid == 0) & (sizes - valid - test > 1)
    return valid, test


def _by_global_time(times: np.ndarray, ratios: Sequence[float]) -> np.ndarray:
    """Rows with one timestamp stay together, in the earlier part."""
    valid, test = (int(count[0]) for count in _held_out(np.array([len(times)]), ratios))
    last_of_train, last_of_valid = np.sort(times)[[len(times) - valid - test - 1, len(times) - test - 1]]
    return (times > last_of_train).astype(np.int8) + (times > last_of_valid)


def assign_parts(rows: pd.DataFrame, split: Split, ratios: Sequence[float], seed: int) -> np.ndarray:
    """Return 0 (train), 1 (valid) or 2 (test) for each row. Equal times keep the order of the file."""
    if split == "column":
        return rows["part"].to_numpy()
    if split == "global_time":
        return _by_global_time(rows["time"].to_numpy(), ratios)
    if split == "random" or "time" not in rows:
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed)).numpy()
    else:
        order = torch.tensor(rows["time"].to_numpy()).argsort(stable=True).numpy()
    users = codes_of(rows, "user")
    order = order[torch.from_numpy(users[order]).argsort(stable=True).numpy()]  # a radix sort, unlike numpy's
    sizes = np.bincount(users)
    valid, test = (sizes > 2, sizes > 1) if split == "leave_one_out" else _held_out(sizes, ratios)
    counts = np.stack([sizes - valid - test, valid, test], axis=1)
    parts = np.empty(len(rows), np.int8)
    parts[order] = np.tile(np.arange(3, dtype=np.int8), len(sizes)).repeat(counts.ravel())
    return parts
