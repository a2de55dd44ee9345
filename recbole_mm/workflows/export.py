"""A run's vectors, for a vector index."""

from pathlib import Path
from typing import Any

import numpy as np

from recbole_mm.bundle.encoders import Encoder, SequenceEncoder, SumEncoder
from recbole_mm.bundle.store import choose_domain, domains_in
from recbole_mm.errors import UserError
from recbole_mm.events.table import Table
from recbole_mm.io.domains import MAIN, flattened, labelled
from recbole_mm.io.files import write_json, write_text
from recbole_mm.io.run_folder import RunFolder, is_unused
from recbole_mm.io.staging import clear_leftovers, staged
from recbole_mm.serving.opened import Files
from recbole_mm.serving.recommender import Recommender
from recbole_mm.workflows.recommend import open_run

FORMAT = 2


def _write_sparse(path: Path, table: Table, n_columns: int) -> None:
    """As `scipy.sparse.save_npz` would, which the install for serving lacks."""
    parts = {"indptr": table.offsets, "indices": table.items, "data": table.values}
    np.savez(path, format=b"csr", shape=(table.n_lists, n_columns), _is_array=True, **parts)  # type: ignore[arg-type]


def _history_arrays(encoder: Encoder) -> dict[str, np.ndarray]:
    """What turns a history into a user's vector."""
    if isinstance(encoder, SumEncoder):
        return {"history": encoder.rows}
    if isinstance(encoder, SequenceEncoder):
        return {name: getattr(encoder, name) for name in ("places", "inner", "inner_bias", "outer")}
    return {}


def _write(folder: Path, recommender: Recommender) -> dict[str, int]:
    first, known = recommender.stages.first, recommender.bundle.known
    arrays = _history_arrays(first.encoder) | {
        "users": first.users,
        "items": first.items,
        "popular": np.pad(first.popular, (0, len(first.newness))),
        "known": np.column_stack([known.owners, known.items, known.splits]).astype(np.int32),
    }
    folder.mkdir(exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", np.ascontiguousarray(array), allow_pickle=False)
    if links := first.links:
        n_rows = links.table.n_lists
        _write_sparse(folder / "users_sparse.npz", links.shares.take(np.arange(len(first.users))), n_rows)
        by_item = links.table.where(links.table.values != 0).transposed(len(first.items))
        _write_sparse(folder / "items_sparse.npz", by_item, n_rows)
    for name, ids in (("users", recommender.user_ids), ("items", recommender.item_ids)):
        write_text(folder / f"{name}.ids", "".join(f"{token}\n" for token in ids))
    return {"users": len(first.users), "items": len(first.items), "width": first.items.shape[1]}


def _check_unused(output: Path) -> None:
    if not is_unused(output):
        raise UserError(f"{output} is not empty. Export into a new folder, so that no index mixes two models' vectors.")


def export(
    run: str | Path, output: str | Path, *, domain: str | None = None, new_items: Files | None = None
) -> dict[str, Any]:
    """Write vectors and ids into the new folder `output`, and return the content of its `export.json`.

    A run on two domains gets a subfolder for each, unless one `domain` is named.
    """
    folder, output = RunFolder(run), Path(output)
    domains = {MAIN: choose_domain(folder, domain)} if domain else {name: name for name in domains_in(folder)}
    if new_items and len(domains) > 1:
        raise UserError("New items belong to one domain. Name it with --domain.")
    recommenders = {place: open_run(run, name, new_items) for place, name in domains.items()}
    clear_leftovers(output)
    _check_unused(output)
    with staged(output) as stage:
        sizes = {place: _write(stage / labelled(place, ""), recommender) for place, recommender in recommenders.items()}
        manifest = folder.read_manifest()
        about = {key: manifest.get(key) for key in ("model", "dataset", "fingerprint")}
        first = next(iter(recommenders.values())).stages.first
        score = "dense + sparse dot product" if first.links else "dot product"
        content = {"format": FORMAT, **about, "domain": domain, "score": score, **flattened(sizes)}
        content["history_power"] = first.encoder.power if isinstance(first.encoder, SumEncoder) else None
        content["second_stage_left_out"] = bool(manifest.get("second_stage"))
        write_json(stage / "export.json", content)
        _check_unused(output)  # another export may have finished first
    return content
