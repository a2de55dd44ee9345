"""Each item's nearest items in one modality: the given ones, or those of a cached search."""

import logging
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_mm import ops
from recbole_mm.errors import UserError
from recbole_mm.io.cache import Arrays, cached
from recbole_mm.io.modality import Modality

logger = logging.getLogger(__name__)


def _of_parts(
    parts: Sequence[Modality | int], k: int, need_cosines: bool, device: torch.device
) -> tuple[Tensor, Tensor]:
    cosines, neighbours = [torch.zeros(1, k, device=device)], [torch.zeros(1, k, dtype=torch.long, device=device)]
    for part in parts:
        if isinstance(part, int):
            found = cosines[0].expand(part, k), neighbours[0].expand(part, k)
        else:
            found = item_neighbours(part, k, need_cosines, device)
        values, numbers = (F.pad(x[1:], (0, k - x.shape[1])) for x in found)
        neighbours.append(numbers + (sum(map(len, cosines)) - 1) * (numbers > 0))
        cosines.append(values)
    return torch.cat(cosines), torch.cat(neighbours)


def item_neighbours(modality: Modality, k: int, need_cosines: bool, device: torch.device) -> tuple[Tensor, Tensor]:
    if modality.parts:
        return _of_parts(modality.parts, k, need_cosines, device)
    if modality.neighbours is None:

        def search() -> Arrays:
            vectors, groups = (torch.from_numpy(a).to(device) for a in (modality.vectors, modality.equal_rows))
            cosines, neighbours = ops.nearest_neighbours(vectors, k, groups)
            return {"cosines": cosines.cpu().numpy(), "neighbours": neighbours.cpu().numpy()}

        k = min(k, len(modality.equal_rows) - 1)
        found = cached("knn", (modality.fingerprint, k), search)
        return torch.from_numpy(found["cosines"]).to(device), torch.from_numpy(found["neighbours"]).to(device)
    if k > modality.neighbours.shape[1]:
        logger.warning(
            "%s lists only %d neighbours an item, and knn_k is %d.",
            modality.origin,
            modality.neighbours.shape[1],
            k,
        )
    neighbours = torch.from_numpy(modality.neighbours[:, :k]).to(device)
    if not need_cosines:
        return (neighbours > 0).float(), neighbours
    if modality.vectors is None:
        raise UserError(f"Cosine weights need vectors, and the modality {modality.name!r} has neighbour lists only.")
    unit = F.normalize(torch.from_numpy(modality.vectors).to(device))
    return torch.stack([ops.dot(unit, unit[column]) for column in neighbours.T], 1), neighbours
