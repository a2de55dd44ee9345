"""Cutting histories into the windows that a sequential model reads.

A batch of windows is a tensor [B, length] of item numbers. Each row has its oldest item first, and ends in padding.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recbole_mm.errors import UserError
from recbole_mm.events.ragged import Ragged
from recbole_mm.models.contract import Config, TrainingData


class Spans(NamedTuple):
    """Window n holds the events from `starts[n]` up to, but not including, `stops[n]`."""

    starts: np.ndarray
    stops: np.ndarray


def ordered_histories(config: Config, dataset: TrainingData) -> Ragged:
    """The training events of each user, if a sequential model can learn from them."""
    if not dataset.is_ordered:
        raise UserError(
            f"{config['model']} needs a dataset that `prepare` has split by time, or by leave-one-out with times. "
            "For one of RecBole's, set eval_args={split: {LS: valid_and_test}, order: TO} and load the time column. "
            "Of two domains, choose one with the setting domain."
        )
    histories = dataset.histories()
    if histories.lengths.max(initial=0) < 2:
        raise UserError(f"{config['model']} has nothing to learn: no user has two training events.")
    return histories


def before_each_event(histories: Ragged, length: int) -> Spans:
    """For each event but a user's first, the `length` events before it. The event itself is at the window's stop."""
    firsts, events = histories.offsets[histories.owners], np.arange(len(histories.items))
    has_earlier = events > firsts
    return Spans(np.maximum(firsts, events - length)[has_earlier], events[has_earlier])


def without_overlap(histories: Ragged, length: int) -> Spans:
    """Those of `before_each_event` that cover each history but for its last event once, counted from its end."""
    starts, stops = before_each_event(histories, length)
    lasts = histories.offsets[histories.owners[stops] + 1] - 1
    is_kept = (lasts - stops) % length == 0
    return Spans(starts[is_kept], stops[is_kept])


def windows_of(events: Tensor, starts: Tensor, stops: Tensor, length: int) -> Tensor:
    """The windows [B, length] of `events[starts[n]:stops[n]]`."""
    positions = starts[:, None] + torch.arange(length, device=events.device)
    return events[positions.clamp_max(len(events) - 1)] * (positions < stops[:, None])


def latest_windows(histories: Ragged, length: int, device: torch.device) -> Tensor:
    """The windows [lists, length] of each history's latest events."""
    latest = histories.latest(length)
    windows = np.zeros((latest.n_lists, length), np.int64)
    windows[np.arange(length) < latest.lengths[:, None]] = latest.items
    return torch.from_numpy(windows).to(device)


def lengths_of(windows: Tensor) -> Tensor:
    """[B]: the number of items in each window."""
    return (windows > 0).sum(1)
