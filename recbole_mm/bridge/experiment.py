"""From a config to its data and its model, through RecBole's own pipeline."""

from dataclasses import dataclass
from typing import Any

import torch
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import BPR, LightGCN
from recbole.utils import get_model, init_seed
from torch import Tensor

from recbole_mm import ops
from recbole_mm.bridge import checkpoint, registry
from recbole_mm.bridge.config import PluginConfig, restore_config
from recbole_mm.bridge.domain_loaders import domain_view
from recbole_mm.bridge.footprint import check_footprint
from recbole_mm.bridge.two_domains import TwoDomains
from recbole_mm.errors import UserError
from recbole_mm.models.base import EmbeddingModel


@dataclass(frozen=True)
class Data:
    """A dataset and RecBole's loaders for its three splits."""

    dataset: Any
    train: Any
    valid: Any
    test: Any

    def fingerprint(self, model: Any) -> dict[str, Any]:
        """Hashes of all that a model was given."""
        modalities = {name: self.dataset.modalities()[name].fingerprint for name in getattr(model, "modalities", ())}
        return {"interactions": self.dataset.fingerprint(), "modalities": modalities}


def load_data(config: Any, dataset: Any = None) -> Data:
    """Make loaders, for a `dataset` already read under the same data settings if one is given."""
    init_seed(config["seed"], config["reproducibility"])
    dataset = create_dataset(config) if dataset is None else dataset
    return Data(dataset, *data_preparation(config, dataset))


def build_model(config: Any, data: Data, to_train: bool = False) -> Any:
    """Build the model on the training split alone."""
    init_seed(config["seed"], config["reproducibility"])
    if not isinstance(config, PluginConfig):
        return get_model(config["model"])(config, data.train.dataset).to(config["device"])
    model_class = registry.model_class(config["model"])
    if model_class.input_type.name == "PAIRWISE" and config["train_neg_sample_args"]["distribution"] == "none":
        raise UserError(f"Setting train_neg_sample_args: {config['model']} needs sampled negatives.")
    if to_train:
        check_footprint(config, data.train.dataset)
    model = model_class(config, data.train.dataset).to(config["device"])
    model.id_maps = data.dataset.id_maps()
    ops.release_freed_memory()
    return model


def is_servable(model: Any) -> bool:
    return isinstance(model, EmbeddingModel | LightGCN | BPR)


@torch.no_grad()
def domain_embeddings(model: Any, data: Data) -> dict[str, tuple[Tensor, Tensor]] | None:
    """User and item vectors whose dot products are the model's scores, or None if it does not score that way.

    They come by domain, in that domain's numbering, under the name "" if there is only one.
    """
    model.eval()
    if isinstance(model, EmbeddingModel):
        vectors = model.embeddings()
    elif isinstance(model, LightGCN):
        vectors = model.forward()
    elif isinstance(model, BPR):
        vectors = model.user_embedding.weight, model.item_embedding.weight
    else:
        return None
    if isinstance(vectors, dict):
        return vectors
    if not isinstance(data.dataset, TwoDomains):
        return {"": (vectors[0].detach(), vectors[1].detach())}
    views = {name: domain_view(model, data.dataset, name) for name in data.dataset.domains}
    return {name: (vectors[0][view.users], vectors[1][view.items]) for name, view in views.items()}


def load_data_and_model(model_file: str) -> tuple[Any, ...]:
    """RecBole's function of this name, for checkpoints that hold no pickled `Config`."""
    content = checkpoint.load(model_file)
    config = restore_config(content["config"])
    data = load_data(config)
    model = build_model(config, data)
    checkpoint.restore(model, content)
    return config, model.eval(), data.dataset, data.train, data.valid, data.test
