"""What RecBole 1.2.0 needs to run on current numpy, scipy and pandas."""

import warnings
from typing import Any

import numpy as np
from recbole.config import Config
from scipy.sparse import dok_matrix


def _update(matrix: Any, entries: dict[tuple[int, int], float]) -> None:
    matrix._dict.update(entries)  # the public `update` checks each key, which takes seconds on a large graph


def install() -> None:
    for name, alias in {"int": np.int_, "float": np.float64, "complex": np.complex128}.items():
        vars(np).setdefault(name, alias)
    Config.compatibility_settings = lambda self: None
    if not hasattr(dok_matrix, "_update"):
        dok_matrix._update = _update
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"recbole\.")
