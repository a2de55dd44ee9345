"""Going on from an earlier run, on newer data.

An update starts from that run's weights, takes its choices and its second stage's scorers, and trains briefly on all
events. So it needs no pilot. Once the data has moved on too far for those choices, the run trains afresh instead.
"""

import logging
import math
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_mm.bundle import store
from recbole_mm.bundle.learnt_content import LearntContent
from recbole_mm.config.entry import stored_settings
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import Values
from recbole_mm.config.tunable import tunable_names
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.errors import UserError, listing
from recbole_mm.io.domains import MAIN
from recbole_mm.io.files import read_json, replacing
from recbole_mm.io.live.choice import served_run
from recbole_mm.io.run_folder import FORMAT, RunFolder
from recbole_mm.models.contract import Model
from recbole_mm.training import checkpoint

_EPOCH_SHARE = 0.2  # of the full training's epochs
_RATE_SHARE = 0.5  # of its learning rate
_MOST_UPDATES = 30  # in a row
_MOST_NEW_EVENTS = 0.1  # as a share of those of the full training. The scorers age, and with twice that lost 5%
_FREE_TO_CHANGE = {"seed", "nproc"}
_OF_ONE_SPACE = ("encoders", "spaces")  # of a recipe

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Update:
    """What an update takes from the last full training. Its manifest records this, for the next update."""

    earlier_run: str
    count: int  # the updates since the full training, with this one
    full_settings: Values  # of the model and its training
    filled: list[str]  # those of them that were chosen for the data
    full_epochs: int
    full_events: int
    full_last_time: float | None
    chosen: dict[str, float]  # the model's `open_choices`
    outlook: dict[str, Any] | None  # the pilot's figures

    def to_json(self) -> Values:
        return asdict(self)

    @classmethod
    def recorded_in(cls, folder: RunFolder) -> Self | None:
        recorded = folder.read_manifest().get("update") if folder.manifest.exists() else None
        return cls(**recorded) if recorded else None

    @classmethod
    def of(cls, from_run: str | Path, config: RunConfig, dataset: Any) -> Self | None:
        """From a run, or from the one that is served in a folder of runs. If it does not fit, say why and give None."""
        if config["holdout"] != "none":
            raise UserError("--from_run needs --holdout=none, since the earlier run may have seen the held-out events.")
        folder = RunFolder(served_run(Path(from_run)))
        if not folder.result.is_file():
            raise UserError(f"--from_run: {folder.path} has not finished.")
        manifest = folder.read_manifest()
        obstacle = _why_unlike(manifest, config, dataset)
        if obstacle is None:
            update = cls._after(folder, manifest)
            obstacle = update._why_outdated(config, dataset)
        if obstacle:
            logger.warning("Training afresh, and not from %s: %s.", folder.path, obstacle)
            return None
        logger.info("Going on from %s.", folder.path)
        return update

    @classmethod
    def _after(cls, folder: RunFolder, manifest: Values) -> Self:
        path = str(folder.path.resolve())
        if earlier := manifest.get("update"):
            return cls(**earlier | {"earlier_run": path, "count": earlier["count"] + 1})
        result, seen = read_json(folder.result), manifest["seen"][MAIN]
        return cls(
            earlier_run=path,
            count=1,
            full_settings={name: manifest["settings"].get(name) for name in sorted(tunable_names(manifest["model"]))},
            filled=list(manifest["filled"]),
            full_epochs=result["best_epoch"],
            full_events=seen["events"],
            full_last_time=seen["late_time"],
            chosen=result["chosen"],
            outlook=result.get("outlook"),
        )

    def _why_outdated(self, config: RunConfig, dataset: Dataset) -> str | None:
        wanted, compared = stored_settings(config), self.full_settings.keys() - _FREE_TO_CHANGE
        compared -= {name for name in self.filled if name not in config.given()}
        if others := sorted(name for name in compared if wanted.get(name) != self.full_settings[name]):
            return f"it has other settings ({listing(others)})"
        if self.count > _MOST_UPDATES:
            return f"it is the last of {_MOST_UPDATES} updates in a row"
        histories = dataset.build()[0].histories()
        n_new = abs(len(histories.items) - self.full_events)
        if histories.times is not None and self.full_last_time is not None:  # a rolling window keeps its size
            n_new = max(n_new, int((histories.times > self.full_last_time).sum()))
        if n_new > _MOST_NEW_EVENTS * self.full_events:
            return f"over {_MOST_NEW_EVENTS:.0%} of the events have changed since the last full training"
        return None

    def settings(self) -> Values:
        """Those in which the update differs from what the user asked for."""
        settings = {name: self.full_settings[name] for name in self.filled if name in self.full_settings}
        settings["learning_rate"] = _RATE_SHARE * self.full_settings["learning_rate"]
        return settings | {"epochs": math.ceil(_EPOCH_SHARE * self.full_epochs), "exact_epochs": True}

    def scorers(self) -> Path | None:
        """The file of the earlier run's scorers, if it has a second stage."""
        earlier = RunFolder(self.earlier_run)
        return next((path for path in (earlier.scorers, RunFolder(earlier.pilot).scorers) if path.is_file()), None)

    def hand_over(self, model: Model, folder: RunFolder) -> None:
        """Give a new model the earlier run's weights, and its folder that run's scorers."""
        earlier = RunFolder(self.earlier_run)
        if scorers := self.scorers():
            with replacing(folder.scorers) as partial:
                shutil.copyfile(scorers, partial)
        if model.has_closed_form():
            return
        assert model.id_maps is not None
        old_ids = read_json(earlier.ids)
        users, items = (pd.Index(old_ids[side]).get_indexer(model.id_maps[side]) for side in ("users", "items"))
        n_old_users, n_old_items = len(old_ids["users"]), len(old_ids["items"])
        nodes = np.concatenate([users, np.where(items < 0, -1, items + n_old_users)])
        old_rows = [(n_old_items, items), (n_old_users, users), (n_old_users + n_old_items, nodes)]
        old_weights = checkpoint.load(earlier.best)["state_dict"]
        with torch.no_grad():
            for name, tensor in model.state_dict().items():
                if name in old_weights:
                    _carry_over(old_weights[name].to(tensor.device), tensor, old_rows)
            if isinstance(learnt := store.read_content(earlier, MAIN).method, LearntContent):
                model.take_learnt_content(learnt)


def _carry_over(old: Tensor, new: Tensor, old_rows: list[tuple[int, np.ndarray]]) -> None:
    """Copy a tensor. An axis as long as the items, the users or both is one of those, and is copied by their ids.

    `old_rows` has, for each of the three, its old number and the old row of each new one, or -1.
    """
    for axis in range(new.dim()):
        for n_old, rows in old_rows:
            if old.shape[axis] == n_old and new.shape[axis] == len(rows):
                kept = torch.from_numpy(np.flatnonzero(rows >= 0)).to(new.device)
                new.index_copy_(axis, kept, old.index_select(axis, torch.from_numpy(rows[rows >= 0]).to(new.device)))
                return
    if old.shape == new.shape:
        new.copy_(old)


def _why_unlike(manifest: Mapping[str, Any], config: RunConfig, dataset: Any) -> str | None:
    if manifest["model"] != config["model"]:
        return f"its model is {manifest['model']}"
    if manifest["format"] < FORMAT:
        return "an earlier release trained it"
    if not isinstance(dataset, Dataset) or list(manifest["recipes"]) != [MAIN]:
        return "only runs on one domain can be updated"
    if config.model_class.has_closed_form() and not config["second_stage"]:
        return f"{config['model']} is fitted in one step"
    if any(manifest["settings"][name] != config[name] for name in ("protocol", "repeatable", "question")):
        return "it answers another question"
    then, now = manifest["recipes"][MAIN], dataset.for_serving()[0]
    if then.get("prepared_with", {}).get("target_events") != now.get("prepared_with", {}).get("target_events"):
        return "it has other target events"
    modalities = set(dataset.modalities()) if config.model_class.takes_content else set()
    if not set(manifest["fingerprint"]["modalities"]) <= modalities:
        return "it has other modalities"
    if modalities and any(then.get(key) != now.get(key) for key in _OF_ONE_SPACE):
        return "its content comes from another encoder"
    if set(manifest["kinds"]) != set(dataset.kinds.common):
        return "its events are of other kinds"
    return None
