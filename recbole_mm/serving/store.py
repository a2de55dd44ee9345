"""The files of a run folder from which recommendations are made."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from recbole_mm.errors import UserError, listing
from recbole_mm.io.domains import MAIN, labelled, other_than, unflattened
from recbole_mm.io.files import read_json
from recbole_mm.io.run_folder import RunFolder, reading_arrays, write_arrays
from recbole_mm.serving.abroad import Abroad
from recbole_mm.serving.catalogue import Catalogue
from recbole_mm.serving.index import Index
from recbole_mm.serving.links import Links
from recbole_mm.serving.new_items import KeptContent, Reduced
from recbole_mm.serving.search import Ragged

if TYPE_CHECKING:
    from recbole_mm.serving.second_stage import SecondStage

TRAIN, VALID, TEST, FILTERED = range(4)

_LINK_ARRAYS = ("link_offsets", "link_rows", "link_items", "link_weights", "link_power", "link_shares")


@dataclass(frozen=True)
class Vectors:
    """One domain of a trained model. Rows are in the order of `ids.json`, without its padding."""

    users: np.ndarray  # [U, d]
    items: np.ndarray  # [I, d]
    known: Ragged  # each user's items
    splits: np.ndarray  # for each entry of `known`: TRAIN, VALID, TEST, or FILTERED if a filter left it out
    history_map: np.ndarray  # see `new_users`
    popular: np.ndarray  # [I], the scores for a user without a history
    links: Links | None = None
    history_rows: np.ndarray | None = None  # [I, d], if a user of n items is the sum of their rows over sqrt(n)
    index: Index | None = None
    abroad: Abroad | None = None  # with it, `links` has the histories of its visitors too

    @property
    def history_power(self) -> float:
        return 1.0 if self.history_rows is None else 0.5

    def first_stage(self, users: np.ndarray, exact_for: np.ndarray | None = None) -> np.ndarray:
        """The scores [users, I] of users who are numbered from 1. Those without a history score 0.

        Given `exact_for`, only those items, the linked ones and the ones that the index finds have their true scores.
        """
        known = np.flatnonzero(users > 0)
        queries = self.users[(users - 1).clip(min=0)] * (users > 0)[:, None]
        owners, columns, added = self.links.scores(users[known] - 1) if self.links else (known[:0],) * 3
        if self.index and exact_for is not None:
            also = np.concatenate([exact_for, columns, np.arange(len(self.index.vectors), len(self.items))])
            scores = np.stack([self.index.scores(query, self.items, also) for query in queries])
        else:
            scores = queries @ self.items.T
        np.add.at(scores.ravel(), known[owners] * len(self.items) + columns, added)
        return scores

    def fits(self, ids: Mapping[str, list[str]]) -> bool:
        width, n_people = self.users.shape[-1], len(self.users) + (len(self.abroad.visitors) if self.abroad else 0)
        return bool(
            self.users.shape == (len(ids["users"]), width)
            and self.items.shape == (len(ids["items"]), width)
            and self.history_map.shape in ((2 * width + 1, width), (3, width))
            and all(array.dtype == np.float32 and np.isfinite(array).all() for array in (self.users, self.items))
            and (self.history_rows is None or self.history_rows.shape == self.items.shape)
            and self.popular.shape == (len(self.items),)
            and self.known.fits(len(self.users), len(self.items))
            and self.splits.shape == self.known.items.shape
            and (self.links is None or self.links.fits(n_people, len(self.items)))
        )


def _link_arrays(links: Links) -> dict[str, np.ndarray]:
    arrays = (
        links.histories.offsets,
        links.histories.items,
        links.items,
        links.weights,
        np.array(links.power),
        links.shares,
    )
    return {name: array for name, array in zip(_LINK_ARRAYS, arrays, strict=True) if array is not None}


def _read_links(arrays: Mapping[str, np.ndarray], at: str) -> Links | None:
    if at + _LINK_ARRAYS[0] not in arrays:
        return None
    offsets, rows, items, weights, power = (arrays[at + name] for name in _LINK_ARRAYS[:-1])
    return Links(Ragged(offsets, rows), items, weights, float(power), arrays.get(at + _LINK_ARRAYS[-1]))


def _read_index(arrays: Mapping[str, np.ndarray], at: str, items: np.ndarray) -> Index | None:
    if f"{at}index_centres" not in arrays:
        return None
    centres, cell_of, probes, recall = (
        arrays[f"{at}index_{name}"] for name in ("centres", "cell_of", "probes", "recall")
    )
    if centres.shape[1:] != items.shape[1:] or cell_of.shape != items.shape[:1] or cell_of.max() >= len(centres):
        raise ValueError("its index does not fit its items")
    return Index(items, centres, cell_of, int(probes), float(recall))


def write_vectors(folder: RunFolder, domains: Mapping[str, Vectors]) -> None:
    parts = {
        domain: {
            "users": vectors.users,
            "items": vectors.items,
            "known_offsets": vectors.known.offsets,
            "known_items": vectors.known.items,
            "known_splits": vectors.splits,
            "history_map": vectors.history_map,
            "popular": vectors.popular,
        }
        | ({} if vectors.history_rows is None else {"history_rows": vectors.history_rows})
        | (vectors.index.to_arrays() if vectors.index else {})
        | (vectors.abroad.to_arrays() if vectors.abroad else {})
        | (_link_arrays(vectors.links) if vectors.links else {})
        for domain, vectors in domains.items()
    }
    write_arrays(folder.vectors, parts)


def domains_in(folder: RunFolder) -> list[str]:
    """The domains that a run can serve."""
    manifest = folder.read_manifest()
    if not folder.vectors.is_file():
        if folder.result.is_file() and manifest.get("servable"):
            raise UserError(f"{folder.vectors} is missing. --resume={folder.path} writes it again.")
        if folder.result.is_file():
            raise UserError(
                f"{folder.vectors} is missing. A run has it only if its model scores by the dot product of a user's "
                f"and an item's vector, as every model of recbole_mm, BPR and LightGCN do; this is {manifest['model']}."
            )
        raise UserError(f"{folder.path} has not finished. Finish it with --resume={folder.path}.")
    with reading_arrays(folder.vectors) as arrays:
        return [key.rpartition("/")[0] or MAIN for key in arrays if key.endswith("users")]


def choose_domain(folder: RunFolder, domain: str | None) -> str:
    domains = domains_in(folder)
    chosen = domain or domains[-1]
    if chosen not in domains:
        has = "was trained on one domain" if MAIN in domains else f"has the domains {listing(domains)}"
        raise UserError(f"There is no domain {domain!r} to choose: {folder.path} {has}.")
    return chosen


def read_ids(folder: RunFolder, domain: str) -> dict[str, list[str]]:
    """The ids of a domain's "users" and "items"."""
    maps = unflattened(read_json(folder.ids))[domain]
    return {side: [str(token) for token in maps[side][1:]] for side in ("users", "items")}


def read_vectors(folder: RunFolder, domain: str) -> tuple[Vectors, dict[str, list[str]]]:
    """Return a domain's vectors, and the ids of its users and items."""
    at = labelled(domain, "")
    with reading_arrays(folder.vectors) as arrays:
        ids = read_ids(folder, domain)
        known = Ragged(arrays[f"{at}known_offsets"], arrays[f"{at}known_items"])
        users, items, splits, history_map = (
            arrays[at + name] for name in ("users", "items", "known_splits", "history_map")
        )
        counts = np.bincount(known.items[splits == TRAIN], minlength=len(items))  # for format 1, which has no times
        popular = arrays.get(f"{at}popular", (counts / counts.max()).astype(np.float32))
        vectors = Vectors(
            users,
            items,
            known,
            splits,
            history_map,
            popular,
            _read_links(arrays, at),
            arrays.get(f"{at}history_rows"),
            _read_index(arrays, at, items),
            abroad := Abroad.from_arrays(arrays, at),
        )
        if not vectors.fits(ids) or (abroad and not abroad.fits(users, read_ids(folder, other_than(domain)))):
            raise ValueError(f"its arrays do not fit {folder.ids.name} and each other")
    return vectors, ids


def read_second_stage(folder: RunFolder, domain: str, vectors: Vectors) -> "SecondStage | None":
    if not folder.read_manifest().get("second_stage"):
        return None
    from recbole_mm.serving.second_stage import SecondStage

    if not folder.signals.is_file():
        raise UserError(f"{folder.signals} is missing. --resume={folder.path} writes it again.")
    with reading_arrays(folder.signals) as arrays:
        at = labelled(domain, "")
        stage = SecondStage.from_arrays(
            {key.removeprefix(at): arrays[key] for key in arrays if key.startswith(at)}, vectors.items, vectors.abroad
        )
        fits = Ragged(stage.histories.offsets, stage.histories.items).fits(len(vectors.users) + 1, len(vectors.items))
        if not fits or stage.signals.n_items != len(vectors.items):
            raise ValueError(f"its arrays do not fit {folder.vectors.name}")
    return stage


def read_catalogue(folder: RunFolder, domain: str, n_items: int) -> Catalogue:
    content = read_json(folder.catalogue) if folder.catalogue.is_file() else {domain: {}}
    columns = content.get(domain) if isinstance(content, dict) else None
    if not (isinstance(columns, dict) and all(isinstance(c, list) and len(c) == n_items for c in columns.values())):
        raise UserError(f"{folder.catalogue} is damaged: it does not fit {folder.ids.name}.")
    return Catalogue.of(columns)


def write_content(folder: RunFolder, domains: Mapping[str, KeptContent]) -> None:
    parts: dict[str, dict[str, np.ndarray]] = {}
    for domain, content in domains.items():
        about: dict[str, Any] = {"reduced": list(content.reduced), "texts": content.texts, "columns": content.columns}
        parts |= {labelled(domain, str(n)): vars(reduced) for n, reduced in enumerate(content.reduced.values())}
        parts[domain] = {"about": np.frombuffer(json.dumps(about).encode(), np.uint8)}
    write_arrays(folder.content, parts)


def read_content(folder: RunFolder, domain: str) -> KeptContent:
    if not folder.content.is_file():
        return KeptContent({}, {}, {})
    with reading_arrays(folder.content) as arrays:
        about = json.loads(arrays[labelled(domain, "about")].tobytes())
        reduced = {
            name: Reduced(*(arrays[labelled(domain, f"{number}/{part}")] for part in ("mean", "axes", "items")))
            for number, name in enumerate(about["reduced"])
        }
        return KeptContent(reduced, about["texts"], about["columns"])
