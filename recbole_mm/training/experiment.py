"""From a config to its data and its model, through RecBole's own pipeline."""

from dataclasses import dataclass
from typing import Any

from recbole.data import data_preparation
from recbole.data.dataloader import AbstractDataLoader
from recbole.utils import InputType, init_seed

from recbole_mm import ops
from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.two_domains import Domains, open_dataset
from recbole_mm.errors import UserError
from recbole_mm.models.contract import Model
from recbole_mm.training.footprint import explaining_exhaustion


@dataclass(frozen=True)
class Data:
    """A dataset and RecBole's loaders for its three splits."""

    dataset: Domains
    train: AbstractDataLoader
    valid: AbstractDataLoader
    test: AbstractDataLoader

    def fingerprint(self, model: Model) -> dict[str, Any]:
        """Hashes of all that a model was given."""
        modalities = {name: self.dataset.modalities()[name].fingerprint for name in model.modalities}
        return {"interactions": self.dataset.fingerprint(), "modalities": modalities}


def load_data(config: RunConfig, dataset: Domains | None = None) -> Data:
    """Make loaders, for a `dataset` already read under the same data settings if one is given."""
    ops.keep_freed_memory(is_tight=True)  # before the readers start their threads
    init_seed(config["seed"], config["reproducibility"])
    dataset = open_dataset(config) if dataset is None else dataset
    return Data(dataset, *data_preparation(config, dataset))


@explaining_exhaustion()
def build_model(config: RunConfig, data: Data) -> Model:
    """Build the model on the training split alone."""
    init_seed(config["seed"], config["reproducibility"])
    model_class = config.model_class
    is_pairwise = config["MODEL_INPUT_TYPE"] == InputType.PAIRWISE and not model_class.has_closed_form()
    if is_pairwise and config["train_neg_sample_args"]["distribution"] == "none":
        raise UserError(f"Setting train_neg_sample_args: {config.model} needs sampled negatives.")
    model = model_class(config, data.train.dataset).to(config["device"])
    model.id_maps = data.dataset.id_maps()
    ops.release_freed_memory()
    return model
