"""What RecBole 1.2.0 needs to run on current numpy, scipy and pandas, and in several processes."""

import os
import warnings
from typing import Any

import numpy as np
import wrapt
from recbole.config import Config
from recbole.trainer import trainer
from recbole.utils import ensure_dir, get_tensorboard
from scipy.sparse import dok_matrix


def _update(matrix: Any, entries: dict[tuple[int, int], float]) -> None:
    matrix._dict.update(entries)  # the public `update` checks each key, which takes seconds on a large graph


def _ensure_dir(dir_path: str) -> None:
    """RecBole's looks first and creates then, which fails when another process of the run comes between."""
    os.makedirs(dir_path, exist_ok=True)


def install() -> None:
    ensure_dir.__code__ = _ensure_dir.__code__  # its modules have already imported it by name
    for name, alias in {"int": np.int_, "float": np.float64, "complex": np.complex128, "str": np.str_}.items():
        vars(np).setdefault(name, alias)
    trainer.get_tensorboard = lambda logger: wrapt.LazyObjectProxy(lambda: get_tensorboard(logger))  # it makes a folder
    Config.compatibility_settings = lambda self: None
    if not hasattr(dok_matrix, "_update"):
        dok_matrix._update = _update
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"recbole\.")
