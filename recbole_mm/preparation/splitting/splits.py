"""Splits by RecBole's rules, computed on arrays and on timestamps of full precision."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recbole_mm.preparation.filters import codes_of, stable_order
from recbole_mm.preparation.options import Split


def _held_out(sizes: np.ndarray, ratios: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Rows of validation and of test: rounded down, but at least one while training keeps one, test first."""
    valid, test = ((ratio / sum(ratios) * sizes).astype(np.int64) for ratio in ratios[1:])
    test += (test == 0) & (sizes - valid - test > 1)
    valid += (valid == 0) & (sizes - valid - test > 1)
    return valid, test


def cut_events(times: np.ndarray, ratios: Sequence[float]) -> tuple[int, int]:
    """Of `times` in rising order, the positions of the last of training and the last of validation.

    Equal times stay together in the earlier part, unless that would leave a later part empty.
    """
    valid, test = (int(count[0]) for count in _held_out(np.array([len(times)]), ratios))

    def last_before(position: int) -> int:
        return max(int(times.searchsorted(times[position])) - 1, 0)

    valid_end = min(len(times) - 1 - test, last_before(-1))
    train_end = min(len(times) - 1 - test - valid, last_before(valid_end))
    return train_end, valid_end


def by_user(rows: pd.DataFrame, split: Split, ratios: Sequence[float], seed: int) -> np.ndarray:
    """Split each user's rows into 0 (train), 1 (valid) and 2 (test). Equal times keep the order of the file."""
    if split == "random" or "time" not in rows:
        import torch

        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed)).numpy()
    else:
        order = stable_order(rows["time"].to_numpy())
    users = codes_of(rows, "user")
    order = order[stable_order(users[order])]
    sizes = np.bincount(users)
    valid, test = (sizes > 2, sizes > 1) if split == "leave_one_out" else _held_out(sizes, ratios)
    counts = np.stack([sizes - valid - test, valid, test], axis=1)
    parts = np.empty(len(rows), np.int8)
    parts[order] = np.tile(np.arange(3, dtype=np.int8), len(sizes)).repeat(counts.ravel())
    return parts
