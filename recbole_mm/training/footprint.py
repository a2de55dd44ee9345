"""An estimate of the memory that a run takes, so that a job which cannot fit is refused before it starts."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.errors import OutOfMemory
from recbole_mm.io.memory import require_memory
from recbole_mm.models.contract import Size

_FLOAT = 4  # bytes
_FIXED = 2e8  # bytes, for blocks of scores and what libraries load late
_ROW_FLOATS_ON_THE_HOST = 10  # the loader's columns, negatives and order, which stay there when a GPU trains
_NO_MAIN_MEMORY = "can't allocate memory"  # torch reports this as a plain RuntimeError

Needs = dict[str, int]  # numbers of floats, each under the advice that would lower it


def _size(config: RunConfig, dataset: Domains) -> Size:
    parts = dataset.domains.values()
    modalities = dataset.modalities().values() if config.model_class.takes_content else ()
    return Size(
        users=sum(part.user_num for part in parts),
        items=sum(part.item_num for part in parts),
        rows=sum(map(len, parts)),
        features=sum(modality.vectors.size for modality in modalities if modality.vectors is not None),
    )


def _beside_a_gpu(config: RunConfig, size: Size) -> Needs:
    """The host builds the embeddings, and holds them with Adam's two moments while it writes a checkpoint."""
    return {
        "Lower embedding_size.": 3 * (size.users + size.items) * (config["embedding_size"] or 0),
        "Filter the data with user_inter_num_interval and item_inter_num_interval.": _ROW_FLOATS_ON_THE_HOST
        * size.rows,
    }


def _require(needs: Needs, copies: int, what: str, free: int | None = None) -> None:
    largest = max(needs, key=lambda advice: needs[advice])
    require_memory(copies * (_FIXED + _FLOAT * sum(needs.values())), what, largest, free)


def check_footprint(config: RunConfig, dataset: Domains) -> None:
    """Refuse a model that cannot be trained on `dataset`, its training split."""
    model, device, size = config.model_class, config["device"], _size(config, dataset)
    needs = model.memory_need(config, size)
    what = f"Training {config['model']} on {size.users:,} users and {size.items:,} items"
    if device.type == "cuda" and not model.has_closed_form():  # closed forms are solved on the host
        free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
        _require(needs, 1, f"{what} on this GPU", free)
        needs = _beside_a_gpu(config, size)
    _require(needs, config["nproc"], what)


@contextmanager
def explaining_exhaustion() -> Iterator[None]:
    """Where the estimate was too low, turn torch's error into one that says what to change."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise OutOfMemory("The GPU is out of memory. Lower embedding_size, or set use_gpu=false.") from error
    except RuntimeError as error:
        if _NO_MAIN_MEMORY not in str(error):
            raise
        raise OutOfMemory("The machine is out of memory. Lower embedding_size, or filter the data.") from error
