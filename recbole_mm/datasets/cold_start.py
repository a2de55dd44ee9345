"""Splits in which a held-out user has no training row in the domain that they are tested in."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.errors import UserError
from recbole_mm.io.layouts import detect_layout


def same_people(ids: pd.Series, domains: Mapping[str, Dataset]) -> pd.Series:
    """Which of the `ids` that both domains have mean one person.

    In CDRIB's folders, the numbers above the last held-out user's are strangers.
    """
    if not all(part.is_cold and detect_layout(part.folder, part.dialect) == "disencdr" for part in domains.values()):
        return ids.notna()
    held_out = pd.Series(np.concatenate([part.held_out_users() for part in domains.values()]))
    return ~(pd.to_numeric(ids, errors="coerce") > pd.to_numeric(held_out, errors="coerce").max())


def hold_out_users(config: RunConfig, domains: Mapping[str, Dataset], n_shared: int) -> None:
    """Take `cold_start_share` of the shared users out: half from each domain, and half of those for validation."""
    share = config["cold_start_share"]
    if config["protocol"] != "paper" or any(part.config["eval_args"]["split"] != "auto" for part in domains.values()):
        raise UserError("Setting cold_start_share makes a split of its own. Give it protocol=paper and no other split.")
    chosen = 1 + np.random.default_rng(config["split_seed"]).permutation(n_shared)[: round(share * n_shared)]
    if len(chosen) < 4:
        raise UserError(f"Setting cold_start_share={share}: of {n_shared:,} shared users, it must hold out 4 or more.")
    for number, part in enumerate(domains.values()):
        part.hold_out(chosen[number::4], chosen[number + 2 :: 4])
