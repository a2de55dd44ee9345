"""Checkpoints under RecBole's own trainers and loaders."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recbole.data import create_dataset
from recbole.utils import get_model, init_seed
from scipy import sparse

from recbole_mm.config.entry import restore_config
from recbole_mm.config.layers import RunConfig
from recbole_mm.errors import UserError
from recbole_mm.training.checkpoint import load, restore, save
from recbole_mm.training.experiment import build_model, load_data


def _decoded(value: Any) -> Any:
    match value:
        case {"csr": parts, "shape": shape}:
            return sparse.csr_matrix(tuple(part.cpu().numpy() for part in parts), tuple(shape))
        case {"ndarray": tensor}:
            return tensor.cpu().numpy()
    return value


def load_other_parameter(stock: Callable[..., None], model: Any, args: Any, kwargs: Any) -> None:
    """Wraps the one call that every route of loading makes, to decode arrays and check the ids."""
    other = dict((args[0] if args else kwargs["para"]) or {})
    stored_ids = other.pop("id_maps", None)
    if stored_ids and getattr(model, "id_maps", None) and json.loads(stored_ids) != model.id_maps:
        raise UserError(
            "The dataset's users or items, or their order, are not those that the checkpoint was trained on."
        )
    stock({name: _decoded(value) for name, value in other.items()})


def save_for_stock_trainer(trainer: Any, epoch: int, verbose: bool = True, saved_model_file: str | None = None) -> None:
    """Replaces `Trainer._save_checkpoint`, whose pickled `Config` today's `torch.load` refuses."""
    if trainer.config["single_spec"] or trainer.config["local_rank"] == 0:
        path = Path(saved_model_file or trainer.saved_model_file)
        save(path, trainer, epoch, optimizer=trainer.optimizer.state_dict())
        if verbose:
            trainer.logger.info("Saving current: %s", path)


def load_data_and_model(model_file: str) -> tuple[Any, ...]:
    """RecBole's function of this name, for checkpoints that hold no pickled `Config`."""
    content = load(model_file)
    config: Any = restore_config(content["config"])
    if isinstance(config, RunConfig):
        model = build_model(config, data := load_data(config))
    else:
        init_seed(config["seed"], config["reproducibility"])
        data = load_data(config, create_dataset(config))
        model = get_model(config["model"])(config, data.train.dataset).to(config["device"])
    restore(model, content)
    return config, model.eval(), data.dataset, data.train, data.valid, data.test
