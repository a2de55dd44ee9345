"""When training stops."""

from collections.abc import Sequence

import numpy as np

_FEWEST_POINTS = 4


def _is_rising(scores: Sequence[float]) -> bool:
    """Whether the slope of a line through the scores is two standard errors above zero."""
    (slope, _), covariance = np.polyfit(np.arange(len(scores)), scores, 1, cov=True)
    return bool(slope > 2 * np.sqrt(covariance[0, 0]) + 1e-12)


def is_exhausted(scores: Sequence[float], since_best: int, patience: int) -> bool:
    """Whether patience has run out, and the later half of the wait shows no climb out of a dip. More is better."""
    window = max(_FEWEST_POINTS, (patience + 2) // 2)
    return since_best > patience and not (since_best >= window and _is_rising(scores[-window:]))
