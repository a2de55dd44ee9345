"""The weight that a trained GRCN gives each training interaction."""

from pathlib import Path

import numpy as np
import pandas as pd

from recbole_mm.config.merging import changed
from recbole_mm.errors import UserError
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.multimodal.grcn import GRCN
from recbole_mm.runs.conduct import holdouts
from recbole_mm.runs.reopening import reopened, stored_config


def interaction_weights(run: str | Path, data_path: str | Path | None = None, model: str | None = None) -> pd.DataFrame:
    """Return a row for each training interaction, the most doubtful first.

    `weight` is what the item contributes to the user, and `item_weight` what the user contributes to the item.
    `relative` is `weight` over the mean of that user's weights, and so compares across users.
    """
    folder = RunFolder(run)
    changes = {"data_path": data_path and str(data_path), "model": model}
    config = stored_config(folder, {name: value for name, value in changes.items() if value}, ())
    if not issubclass(config.model_class, GRCN):
        raise UserError(f"{folder.path} is a run of {config['model']}, which learns no weights for interactions.")
    data, trained = reopened(folder, changed(config, {"holdout": holdouts(config)[1]}))
    edges, ids = trained.interactions, data.dataset.id_maps()
    to_user, to_item = (weights.cpu().numpy() for weights in trained.interaction_weights())
    table = pd.DataFrame(
        {
            "user_id": np.array(ids["users"], object)[edges.rows.cpu().numpy()],
            "item_id": np.array(ids["items"], object)[edges.cols.cpu().numpy()],
            "weight": to_user,
            "item_weight": to_item,
        }
    )
    table["relative"] = (table["weight"] / table.groupby("user_id")["weight"].transform("mean")).fillna(1.0)
    return table.sort_values("relative", kind="stable", ignore_index=True)
