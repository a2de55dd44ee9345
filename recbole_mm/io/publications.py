"""What the shipped dataset YAMLs say about where a dataset is published."""

from dataclasses import dataclass
from pathlib import Path

from recbole_mm.errors import UserError, listing, shell_word
from recbole_mm.io.files import read_yaml
from recbole_mm.io.shipped import DATASET_CONFIGS, shipped_datasets


@dataclass(frozen=True)
class Publication:
    """The `about` block of one dataset folder."""

    origin: str  # a Google Drive folder, or an address with <dataset>/<file> below it
    files: list[str]
    users: int
    items: int
    interactions: int
    pair: str | None = None  # the folder of the other domain


def publication(name: str) -> Publication | None:
    about = read_yaml(DATASET_CONFIGS / f"{name}.yaml").get("about", {}) if name in shipped_datasets() else {}
    return Publication(**about) if "origin" in about else None


class MissingDataset(UserError):
    """A published dataset is not on disk. The command line offers to download it."""

    folder: Path

    @classmethod
    def at(cls, folder: Path, published: Publication) -> "MissingDataset":
        error = cls(
            f"The dataset {folder.name!r} is not in {folder.parent}. Set data_path, or fetch it with:\n"
            f"  recbole-mm download --dataset={folder.name} --data_path={shell_word(folder.parent)}\n"
            f"That gets {listing(published.files)} from {published.origin}"
        )
        error.folder = folder
        return error
