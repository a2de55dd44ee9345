"""Where a dataset is, and what its folder says about it."""

import filecmp
import os
from pathlib import Path
from typing import Any

from recbole_mm.config import registry
from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.files import read_yaml
from recbole_mm.io.publications import MissingDataset, publication
from recbole_mm.io.shipped import DATASET_CONFIGS, shipped_datasets


def dataset_folder(data_path: str | Path, dataset: str) -> Path:
    folder = Path(os.path.abspath(Path(data_path).expanduser() / dataset))
    return registry.RECBOLE / "dataset_example" / dataset if dataset == "ml-100k" and not folder.is_dir() else folder


def dataset_file(folder: Path) -> dict[str, Any]:
    """The content of a dataset's YAML: the one in its folder, or else the shipped one if that describes the folder."""
    if (path := folder / f"{folder.name}.yaml").is_file():
        content = read_yaml(path)
        if not isinstance(content.get("about"), dict):  # a user's own note
            content.pop("about", None)
        return ({"rework_split_files": True} if "format" in content.get("about", ()) else {}) | content
    own, bundled = (place / "ml-100k.item" for place in (folder, registry.RECBOLE / "dataset_example" / "ml-100k"))
    is_ours = not folder.is_dir() or not any(folder.iterdir()) or (own.is_file() and filecmp.cmp(own, bundled, False))
    return read_yaml(path) if is_ours and (path := DATASET_CONFIGS / path.name).is_file() else {}


def require_folder(folder: Path) -> None:
    if folder.is_dir() and any(folder.iterdir()):
        return
    if published := publication(folder.name):
        raise MissingDataset.at(folder, published)
    here = sorted(path.name for path in folder.parent.glob("*") if path.is_dir())
    hint = suggestion(folder.name, here) or suggestion(folder.name, shipped_datasets())
    raise UserError(
        f"There is no dataset {folder.name!r} in {folder.parent}.{hint} That folder, data_path, holds: {listing(here)}."
    )


def pair_of(folder: Path, layout: str | None) -> dict[str, str]:
    """In DisenCDR's layout, the folder a_b holds domain a, and b_a holds domain b."""
    other = "_".join(folder.name.split("_")[::-1])
    is_pair = layout == "disencdr" and folder.name.count("_") == 1 and other != folder.name
    is_pair = is_pair and (folder.with_name(other).is_dir() or publication(other) is not None)
    return {"source_domain": folder.name, "target_domain": other} if is_pair else {}


def prepared_with_tfidf(folder: Path) -> list[str]:
    about = dataset_file(folder).get("about", {})
    if about.get("format") == 1:  # it tells an encoder only in the words of its summary
        return [name for name, origin in about.get("modalities", {}).items() if origin.startswith("tfidf on ")]
    return [name for name, encoder in about.get("encoders", {}).items() if encoder == "tfidf"]
