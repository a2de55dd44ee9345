"""The content of two domains, as that of one catalogue: the source's items, and then the target's."""

import logging
from collections.abc import Mapping

import numpy as np
from scipy.linalg import block_diag

from recbole_mm.datasets.catalogue import read_recipe
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.errors import UserError, listing
from recbole_mm.io.cache import cached
from recbole_mm.io.modality import Modality
from recbole_mm.io.text_vectors import tfidf_vectors

logger = logging.getLogger(__name__)


def _why_apart(name: str, domains: list[Dataset], found: list[Modality]) -> str | None:
    """None if one encoder made the vectors of both domains, as far as can be told."""
    encoders = {read_recipe(domain.folder).get("encoders", {}).get(name) for domain in domains} - {None}
    widths = {np.asarray(part.vectors).shape[1:] for part in found if not part.text_column}
    reasons = {
        "only one domain has it": len(found) < len(domains),
        "separate_modalities names it": name in (domains[0].config["separate_modalities"] or ()),
        "its neighbours are given": any(part.neighbours is not None for part in found),
        "its encoders differ": len(encoders) > 1 or len({part.text_column is None for part in found}) > 1,
        "its widths differ": len(widths) > 1,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _shared(name: str, domains: list[Dataset], found: list[Modality]) -> Modality:
    origin = f"{found[0].origin} and {found[1].origin}, linked across the domains"
    if not found[0].text_column:
        return Modality(name, origin, np.concatenate([np.asarray(part.vectors)[n:] for n, part in enumerate(found)]))
    columns = (d.modality_files().texts_in(str(part.text_column)) for d, part in zip(domains, found, strict=True))
    texts = ["", *(text for column in columns for text in column[1:])]
    modality = Modality(name, origin, cached("tfidf", (texts,), lambda: {"vectors": tfidf_vectors(texts)})["vectors"])
    config = domains[0].config
    if name in config["missing_modalities"]:
        modality = modality.missing_for(config["missing_modalities"][name], config["split_seed"])
    return modality.shuffled(config["split_seed"]) if config["shuffle_modalities"] else modality


def _apart(name: str, domains: list[Dataset], reason: str) -> Modality:
    """Each domain's vectors have columns of their own, and its items have neighbours among themselves."""
    parts = tuple(domain.modalities().get(name) or domain.item_num for domain in domains)
    found = [part for part in parts if isinstance(part, Modality)]

    def rows(field: str, dtype: type) -> list[np.ndarray]:
        arrays = (getattr(part, field, None) for part in parts)
        return [
            np.zeros((d.item_num - 1, 0), dtype) if a is None else a[1:] for d, a in zip(domains, arrays, strict=True)
        ]

    vectors = block_diag(np.zeros((1, 0), np.float32), *rows("vectors", np.float32))
    source, target = rows("neighbours", np.int64)
    lists = block_diag(np.zeros((1, 0), np.int64), source, target + len(source) * (target > 0))
    lists = np.take_along_axis(lists, (lists == 0).argsort(stable=True), 1)[:, : max(source.shape[1], target.shape[1])]
    origin = f"{' and '.join(part.origin for part in found)}, not linked across the domains: {reason}"
    return Modality(name, origin, vectors if vectors.size else None, lists if lists.size else None, parts=parts)


def joined_modalities(by_name: Mapping[str, Dataset]) -> dict[str, Modality]:
    domains, joined = list(by_name.values()), {}
    names = sorted({name for domain in domains for name in domain.modalities()})
    for name in set(domains[0].config["separate_modalities"] or ()) - set(names) if names else ():
        raise UserError(f"Setting separate_modalities: there is no modality {name!r}, only {listing(names)}.")
    for name in names:
        found = [domain.modalities()[name] for domain in domains if name in domain.modalities()]
        reason = _why_apart(name, domains, found)
        joined[name] = _apart(name, domains, reason) if reason else _shared(name, domains, found)
        logger.debug("Joined modality %s", joined[name])
    return joined
