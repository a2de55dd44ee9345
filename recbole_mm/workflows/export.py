"""A run's vectors, for a vector index."""

from pathlib import Path
from typing import Any

import numpy as np

from recbole_mm.errors import UserError
from recbole_mm.io.domains import MAIN, flattened, labelled
from recbole_mm.io.files import write_json, write_text
from recbole_mm.io.run_folder import RunFolder, is_unused
from recbole_mm.io.staging import clear_leftovers, staged
from recbole_mm.serving.opened import Files
from recbole_mm.serving.recommender import Recommender
from recbole_mm.serving.store import choose_domain, domains_in
from recbole_mm.workflows.recommend import open_run

FORMAT = 1


def _write(folder: Path, recommender: Recommender) -> dict[str, int]:
    vectors = recommender.vectors
    pairs = vectors.known.entries(np.arange(len(vectors.users)))
    arrays = {
        "users": vectors.users,
        "items": vectors.items,
        "popular": np.pad(vectors.popular, (0, len(vectors.items) - len(vectors.popular))),
        "history": recommender.history_vectors,
        "known": np.column_stack([*pairs, vectors.splits]).astype(np.int32),
    }
    folder.mkdir(exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", np.ascontiguousarray(array), allow_pickle=False)
    if vectors.links:
        from scipy.sparse import save_npz

        for name, matrix in vectors.links.as_vectors(len(vectors.users), len(vectors.items)).items():
            save_npz(folder / f"{name}_sparse.npz", matrix, compressed=False)
    for name, ids in (("users", recommender.user_ids), ("items", recommender.item_ids)):
        write_text(folder / f"{name}.ids", "".join(f"{token}\n" for token in ids))
    return {"users": len(vectors.users), "items": len(vectors.items), "width": vectors.items.shape[1]}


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
        score = "dense + sparse dot product" if any(r.vectors.links for r in recommenders.values()) else "dot product"
        content = {"format": FORMAT, **about, "domain": domain, "score": score, **flattened(sizes)}
        content["history_power"] = next(iter(recommenders.values())).vectors.history_power
        content["second_stage_left_out"] = bool(manifest.get("second_stage"))
        write_json(stage / "export.json", content)
        _check_unused(output)  # another export may have finished first
    return content
