"""An estimate of the memory that a run takes, so that a job which cannot fit is refused before it starts."""

import torch

from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.io.memory import require_memory
from recbole_mm.models.contract import Size

_FLOAT = 4
_FIXED = 2e8  # bytes, for blocks of scores and what libraries load late


def check_footprint(config: RunConfig, dataset: Domains) -> None:
    """Refuse a model that cannot be trained on `dataset`, its training split."""
    parts, model = dataset.domains.values(), config.model_class
    users, items = sum(part.user_num for part in parts), sum(part.item_num for part in parts)
    modalities = dataset.modalities().values() if model.takes_content else ()
    features = sum(m.vectors.size for m in modalities if m.vectors is not None)
    needs = model.memory_need(config, Size(users, items, sum(map(len, parts)), features))
    on_gpu = config["device"].type == "cuda"
    require_memory(
        (_FIXED + _FLOAT * sum(needs.values())) * (1 if on_gpu else config["nproc"]),
        f"Training {config['model']} on {users:,} users and {items:,} items{' on this GPU' * on_gpu}",
        max(needs, key=needs.__getitem__),
        torch.cuda.mem_get_info(config["device"])[0] + torch.cuda.memory_reserved(config["device"]) if on_gpu else None,
    )
