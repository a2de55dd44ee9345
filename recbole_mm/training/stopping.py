"""When training stops."""

from collections.abc import Sequence

import numpy as np

_FEWEST_POINTS = 4
_SAMPLING_NOISE = 0.005  # as a share of a score; about half the standard error of a recall over 10,000 users


def _is_rising(scores: Sequence[float]) -> bool:
    """Whether the slope of a line through the scores is two standard errors above zero."""
    (slope, _), covariance = np.polyfit(np.arange(len(scores)), scores, 1, cov=True)
    return bool(slope > 2 * np.sqrt(covariance[0, 0]) + 1e-12)


def is_exhausted(scores: Sequence[float], patience: int, is_sampled: bool = False) -> bool:
    """Whether patience has run out, and the later half of the wait shows no climb out of a dip. More is better."""
    best, window = max(scores, default=0), max(_FEWEST_POINTS, (patience + 2) // 2)
    enough = best - is_sampled * _SAMPLING_NOISE * abs(best)
    waited = next((len(scores) - n for n, score in enumerate(scores, 1) if score >= enough), 0)
    return waited > patience and not (waited >= window and _is_rising(scores[-window:]))
