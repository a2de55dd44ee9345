"""Fetching a published dataset's files, and checking them against its published counts."""

from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

import gdown
from gdown.exceptions import DownloadError
from tqdm import tqdm

from recbole_mm.errors import UserError, listing
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.layouts import read_interactions
from recbole_mm.io.modality_files import read_matrix
from recbole_mm.io.publications import Publication

DRIVE_FOLDERS = "https://drive.google.com/drive/folders/"
DRIVE_FILES = "https://drive.google.com/uc?id="
MAX_BYTES = 8 << 30

_TIMEOUT = 60  # seconds of silence


def addresses(origin: str, dataset: str, files: Sequence[str]) -> dict[str, str]:
    """Return where each file is. Drive's file ids are looked up, as they change when a file is replaced."""
    if not origin.startswith(DRIVE_FOLDERS):
        return {file: f"{origin.rstrip('/')}/{dataset}/{file}" for file in files}
    try:
        entries: list[Any] = gdown.download_folder(
            origin, skip_download=True, quiet=True, use_cookies=False, timeout=_TIMEOUT
        )
    except (DownloadError, OSError) as error:
        raise UserError(f"{origin} cannot be listed: {' '.join(str(error).split())}") from error
    ids = {}
    for entry in entries:
        path = PurePath(entry.path.lower())
        ids[path.parent.name, path.name] = entry.id
    # A Drive folder that holds one dataset may have its files at the top.
    parent = dataset if any(folder == dataset for folder, _ in ids) else ""
    if missing := [file for file in files if (parent, file) not in ids]:
        raise UserError(f"{origin} does not list {listing(missing)} of {dataset}.")
    return {file: f"{DRIVE_FILES}{ids[parent, file]}" for file in files}


def fetch(address: str, path: Path) -> None:
    with tqdm(desc=f"{path.parent.name}/{path.name}", unit="B", unit_scale=True, disable=None, leave=False) as bar:

        def advance(done: int, total: int | None) -> None:
            if max(done, total or 0) > MAX_BYTES:
                raise UserError(f"{address} is larger than the limit of {MAX_BYTES >> 30} GiB.")
            bar.total = total
            bar.update(done - bar.n)

        try:
            gdown.download(address, str(path), quiet=True, use_cookies=False, progress=advance, timeout=_TIMEOUT)
        except (DownloadError, OSError) as error:
            raise UserError(f"{address} cannot be fetched: {' '.join(str(error).split())}") from error


def verify(path: Path, published: Publication) -> None:
    """Refuse a folder whose interactions or feature rows do not have the published counts."""
    if missing := [file for file in published.files if not (path / file).is_file()]:
        raise UserError(f"{path.name} lacks {listing(missing)}.")
    dialect = Dialect()
    rows = read_interactions(path, dialect, ())
    found = {"users": rows[dialect.user].nunique(), "items": rows[dialect.item].nunique(), "interactions": len(rows)}
    for what, count in found.items():
        if count != getattr(published, what):
            raise UserError(f"{path.name} has {count:,} {what}, and {getattr(published, what):,} are published.")
    for file in published.files:
        if file.endswith(".npy") and (count := len(read_matrix(path / file))) != published.items:
            raise UserError(f"{path.name}/{file} has {count:,} rows for {published.items:,} items.")
