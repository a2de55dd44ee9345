"""Checkpoints: RecBole's keys, but only tensors and plain data, with the id maps, and written atomically."""

import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.model.abstract_recommender import AbstractRecommender
from recbole.trainer import Trainer
from scipy import sparse

from recbole_mm.config import migration
from recbole_mm.config.entry import stored_settings
from recbole_mm.errors import UserError
from recbole_mm.io.files import replacing
from recbole_mm.io.run_folder import FORMAT
from recbole_mm.models.contract import Model


def _encoded(value: Any) -> Any:
    if sparse.issparse(value):
        matrix = value.tocsr()
        return {
            "csr": [torch.tensor(part) for part in (matrix.data, matrix.indices, matrix.indptr)],
            "shape": list(map(int, matrix.shape)),
        }
    if isinstance(value, np.ndarray):
        return {"ndarray": torch.tensor(np.asarray(value))}
    return value.item() if isinstance(value, np.generic) else value


def save(path: Path, trainer: Trainer, epoch: int, **extra: Any) -> None:
    model = trainer.model
    other = {name: _encoded(value) for name, value in model.other_parameter().items()}
    if isinstance(model, Model) and model.id_maps:
        other["id_maps"] = json.dumps(model.id_maps)
    content = {
        "format": FORMAT,
        "config": stored_settings(trainer.config),
        "epoch": epoch,
        "cur_step": trainer.cur_step,
        "best_valid_score": float(trainer.best_valid_score),
        "state_dict": model.state_dict(),
        "other_parameter": other,
        **extra,
    }
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch answers a failed write with an error of its own
            raise error.__context__ or error from None


def load(path: str | Path) -> dict[str, Any]:
    """Read a checkpoint into main memory."""
    with open(path, "rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():  # torch writes checksums, and does not read them
                raise zipfile.BadZipFile
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, OSError) as error:
            if "allocate" in str(error):
                raise MemoryError(f"It ran out while reading {path}.") from error
            raise UserError(
                f"{path} is damaged, or holds more than tensors and plain data. It was not loaded."
            ) from error
    return _migrated(content)


def _migrated(content: dict[str, Any]) -> dict[str, Any]:
    is_of_our_run = "split_seed" in content["config"]
    if not is_of_our_run or migration.format_of(content) >= 3:
        return content
    settings = migration.migrated(content["config"], migration.format_of(content))
    moved = {"embedding": "stage.embedding", "average": "stage.average"} if "first_stage" in settings else {}
    weights = {moved.get(name, name): value for name, value in content["state_dict"].items()}
    return content | {"config": settings, "state_dict": weights}


def restore(model: AbstractRecommender, content: dict[str, Any]) -> None:
    known = {*model.other_parameter(), "id_maps"}
    other = {name: value for name, value in content["other_parameter"].items() if name in known}
    model.load_other_parameter({k: v.to(model.device) if torch.is_tensor(v) else v for k, v in other.items()})
    try:
        model.load_state_dict(content["state_dict"])
    except RuntimeError as error:
        raise UserError(f"The checkpoint does not fit the model: {' '.join(str(error).split())}") from error
