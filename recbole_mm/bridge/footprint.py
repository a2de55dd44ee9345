"""A lower bound on the memory that training takes, so that a job which cannot fit is refused before it starts."""

from typing import Any

import torch

from recbole_mm.bridge.two_domains import TwoDomains
from recbole_mm.data.memory import require_memory

_FLOAT = 4
_TRAINED_COPIES = 4  # a weight, its gradient and Adam's two averages
_SQUARE_COPIES = {"EASE": 2, "ADMMSLIM": 4}  # RecBole's models that hold matrices of items x items


def check_footprint(config: Any, dataset: Any) -> None:
    """Refuse a model that cannot be trained on `dataset`, its training split."""
    parts = dataset.domains.values() if isinstance(dataset, TwoDomains) else [dataset]
    users, items = sum(part.user_num for part in parts), sum(part.item_num for part in parts)
    copies = getattr(config.model_class, "table_copies", _TRAINED_COPIES)
    needs = {
        "Lower embedding_size, or filter the data with user_inter_num_interval and item_inter_num_interval.": (
            copies * (users + items) * (config["embedding_size"] or 0)
        ),
        "It holds every pair of items. Raise item_inter_num_interval, or choose another model.": (
            _SQUARE_COPIES.get(config["model"], 0) * items**2
        ),
    }
    if config["train_features"]:
        sizes = [modality.vectors.size for modality in dataset.modalities().values() if modality.vectors is not None]
        needs["Set train_features=false, or use fewer modalities."] = _TRAINED_COPIES * sum(sizes)
    on_gpu = config["device"].type == "cuda"
    require_memory(
        _FLOAT * sum(needs.values()) * (1 if on_gpu else config["nproc"]),
        f"Training {config['model']} on {users:,} users and {items:,} items{' on this GPU' * on_gpu}",
        max(needs, key=needs.__getitem__),
        torch.cuda.mem_get_info(config["device"])[0] + torch.cuda.memory_reserved(config["device"]) if on_gpu else None,
    )
