"""The files of one run."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from recbole_mm.errors import UserError
from recbole_mm.io.files import read_json, write_json

FORMAT = 3

_LOCK = ".lock"
_PILOT = "pilot"


def fresh_folder(parent: str, label: str) -> Path:
    """Create a folder under `parent` that no other run has."""
    stem = f"{label}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in itertools.count(1):
        path = Path(parent).expanduser() / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return path


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The lock ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK, blocking=False).acquire()
    except Timeout as error:
        raise UserError(f"Another process is working in {folder}.") from error
    with lock:
        for leftover in folder.glob(".partial-*"):
            leftover.unlink()
        yield


def is_unused(folder: Path) -> bool:
    """Whether a folder holds nothing, or only what a run leaves that is killed before its first file is whole."""
    return not folder.exists() or all(
        path.name == _LOCK or path.name.startswith(".partial-") or (path.name == _PILOT and is_unused(path))
        for path in folder.iterdir()
    )


class RunFolder:
    """Paths within a run folder, and its manifest, `run.json`, whose presence makes the folder a run."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest = self.path / "run.json"
        self.config = self.path / "config.yaml"
        self.ids = self.path / "ids.json"
        self.log = self.path / "run.log"
        self.tensorboard = self.path / "tensorboard"
        self.best = self.path / "best.pt"
        self.last = self.path / "last.pt"
        self.result = self.path / "result.json"
        self.test_ranks = self.path / "test_ranks.npz"
        self.vectors = self.path / "vectors.npz"
        self.content = self.path / "content.npz"
        self.scorers = self.path / "scorers.npz"
        self.signals = self.path / "signals.npz"
        self.catalogue = self.path / "catalogue.json"
        self.memory = self.path / "memory.json"
        self.pilot = self.path / _PILOT

    def write_manifest(self, **content: Any) -> None:
        write_json(self.manifest, {"format": FORMAT, **content})

    def read_manifest(self) -> dict[str, Any]:
        if not self.manifest.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no {self.manifest.name}.")
        manifest = read_json(self.manifest)
        version = manifest.get("format") if isinstance(manifest, dict) else None
        if version not in range(1, FORMAT + 1):
            raise UserError(
                f"{self.path} has format {version}, and this recbole_mm reads 1 to {FORMAT}. Upgrade recbole_mm."
            )
        if not ({"model", "fingerprint"} <= set(manifest) and "split_seed" in manifest.get("settings", ())):
            raise UserError(f"{self.manifest} is damaged: it lacks the model, the fingerprint or the settings.")
        return manifest

    def read_settings(self) -> dict[str, Any]:
        return self.read_manifest()["settings"]
