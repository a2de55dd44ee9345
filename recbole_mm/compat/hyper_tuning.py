"""What RecBole's `HyperTuning` needs to run on current hyperopt and numpy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import wrapt
from recbole.trainer import hyper_tuning

_DRAWS_PER_POINT = 30  # the last untried point of a grid is then missed with probability e^-30


def _exhaustive_search(new_ids: list[int], domain: Any, trials: Any, seed: int, **_: Any) -> list[Any]:
    """Draw until a point is new. RecBole's version hands hyperopt a kind of generator that it no longer takes."""
    from hyperopt import rand

    def point(trial: Any) -> frozenset[Any]:
        return frozenset((name, *values) for name, values in trial["misc"]["vals"].items())

    tried, rng = set(map(point, trials.trials)), np.random.default_rng(seed)
    for _attempt in range(_DRAWS_PER_POINT * (len(tried) + 1)):
        drawn = rand.suggest(new_ids[:1], domain, trials, int(rng.integers(2**31)))
        if point(drawn[0]) not in tried:
            return drawn
    return []


def _finish_the_grid(stock: Callable[..., None], tuning: Any, args: Any, kwargs: Any) -> None:
    """An exhaustive search stops early only if the caller asks for it."""
    stock(*args, **kwargs)
    names_early_stop = "early_stop" in kwargs or len(args) > 8
    if getattr(tuning.algo, "func", None) is _exhaustive_search and not names_early_stop:
        tuning.early_stop_fn = None


def install() -> None:
    hyper_tuning.exhaustive_search = _exhaustive_search
    wrapt.wrap_function_wrapper(hyper_tuning.HyperTuning, "__init__", _finish_the_grid)
