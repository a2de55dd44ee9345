"""Laying short windows side by side, so that a transformer spends nothing on padding."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_mm import ops
from recbole_mm.events.compiled import compiled


@compiled
def _first_fit(lengths: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    """Put each window, the longest first, into the first row that has room. Return their first slots, and the rows."""
    firsts, used, n_rows = np.zeros(len(lengths), np.int64), np.zeros(len(lengths), np.int64), 0
    for window in np.argsort(-lengths, kind="mergesort"):
        row = 0
        while used[row] + lengths[window] > width:
            row += 1
        firsts[window] = row * width + used[row]
        used[row] += lengths[window]
        n_rows = max(n_rows, row + 1)
    return firsts, n_rows


@dataclass(frozen=True, eq=False)
class Packing:
    """B windows in R rows of W slots, where W is the windows' full length. A layer has T = R x W vectors, one a slot.

    A slot that is left over counts as a window of its own, which holds the padding item.
    """

    lengths: Tensor  # [B]
    firsts: Tensor  # [B], each window's first slot
    owners: Tensor  # [T], each slot's window, or 0 if it is left over
    places: Tensor  # [T], each slot's place in its window
    is_used: Tensor  # [T]
    width: int

    @classmethod
    def of(cls, lengths: Tensor, width: int) -> Self:
        windows, places = torch.arange(len(lengths), device=lengths.device), torch.arange(width, device=lengths.device)
        is_filled = places < lengths[:, None]
        if not lengths.is_cpu:  # a GPU would wait for the host to pack, so each window has a row
            owners, slot_places = (windows[:, None] * is_filled).flatten(), (places * is_filled).flatten()
            return cls(lengths, windows * width, owners, slot_places, is_filled.flatten(), width)
        first_slots, n_rows = _first_fit(lengths.numpy(), width)
        firsts, (filled_windows, filled_places) = torch.from_numpy(first_slots), is_filled.nonzero(as_tuple=True)
        used, zeros = firsts[filled_windows] + filled_places, torch.zeros(n_rows * width, dtype=torch.long)
        owners, slot_places = zeros.index_copy(0, used, filled_windows), zeros.index_copy(0, used, filled_places)
        return cls(lengths, firsts, owners, slot_places, zeros.bool().index_fill(0, used, True), width)

    @cached_property
    def lasts(self) -> Tensor:
        """[B], each window's last slot."""
        return self.firsts + self.lengths - 1

    @cached_property
    def places_from_end(self) -> Tensor:
        """[T]: 0 for a window's last slot."""
        return self.lengths[self.owners] - 1 - self.places

    @cached_property
    def share_a_window(self) -> Tensor:
        """[R, W, W]: whether two slots of a row belong to one window."""
        first_of_own_window = torch.arange(len(self.places), device=self.places.device) - self.places
        firsts = first_of_own_window.view(-1, self.width)
        return firsts[:, :, None] == firsts[:, None, :]

    def pack(self, windows: Tensor) -> Tensor:
        """The items [T] of `windows` [B, W]."""
        return windows[self.owners, self.places] * self.is_used

    def unpack(self, values: Tensor) -> Tensor:
        """[B, W, ...] from `values` [T, ...]. The places after a window's end repeat its last."""
        slots = torch.minimum(
            self.firsts[:, None] + torch.arange(self.width, device=values.device), self.lasts[:, None]
        )
        return ops.take(values, slots.flatten()).unflatten(0, slots.shape)

    def sums(self, values: Tensor) -> Tensor:
        """[B, d]: for each window, the sum of its slots' `values` [T, d]."""
        zeros = values.new_zeros(len(self.lengths), values.shape[1])
        return zeros.index_add(0, self.owners, values * self.is_used[:, None])
