"""The run that is being served, and taking up the next one."""

import logging
import threading
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from recbole_mm.errors import UserError
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.server.sharing import share_arrays
from recbole_mm.serving.opened import EXCLUDE
from recbole_mm.serving.recommender import Recommender

_SECONDS_BETWEEN_LOOKS = 1.0

logger = logging.getLogger(__name__)


class Source(BaseModel):
    """What a server's processes serve."""

    run: Path
    domain: str | None = None
    new_items: list[Path] = []
    shared: Path | None = None  # the folder of the arrays that they share

    def newest(self) -> Path:
        """`run` itself, or the run within it that finished last."""
        if RunFolder(self.run).manifest.exists():
            return self.run.resolve()
        if not (results := list(self.run.glob(f"*/{RunFolder(self.run).result.name}"))):
            raise UserError(f"{self.run} is neither a run folder nor a folder with a finished run.")
        return max(results, key=lambda path: (path.stat().st_mtime_ns, path)).parent.resolve()

    def state(self) -> tuple[object, ...]:
        """It changes whenever there is something else to serve."""
        folder = RunFolder(self.newest())
        files = [folder.result, folder.ids, folder.vectors, folder.signals, folder.catalogue, *self.new_items]
        return folder.path, *(
            (s.st_ino, s.st_mtime_ns, s.st_size) for path in files if path.exists() and (s := path.stat())
        )

    def load(self) -> "Loaded":
        """Read and try all that a request may need, so that none reads a file or waits."""
        state = self.state()
        run = Recommender(Path(str(state[0])), self.domain)
        if not run.folder.result.is_file():
            raise UserError(f"{run.folder.path} has not finished.")
        run = run.with_item_files(self.new_items) if self.new_items else run
        for exclude in EXCLUDE:
            run.excluded(exclude)
        item = run.item_ids[0]
        run.recommend(
            run.user_ids[0], history=item, cap=dict.fromkeys(run.catalogue.columns, len(run.item_ids)), with_="reason"
        )
        run.together(item)
        if run.vectors.items.shape[1] > 1:
            run.similar(item)
        model = run.folder.read_manifest()["model"]
        if self.state() != state:
            raise UserError(f"{run.folder.path} changed while it was read.")
        if self.shared:
            share_arrays(run, self.shared)
        return Loaded(run, model, state)


@dataclass(frozen=True)
class Loaded:
    recommender: Recommender
    model: str
    state: tuple[object, ...]


class Live:
    """A request takes `loaded` once, so a swap never reaches into one."""

    def __init__(self, source: Source) -> None:
        self.source, self.loaded = source, source.load()
        self.is_stale = False  # there is a newer run, which could not be read
        self._tried: object = self.loaded.state

    def refresh(self) -> None:
        try:
            state: object = self.source.state()
        except (UserError, OSError):
            return  # the folder is being replaced
        if state == self._tried:
            return
        self._tried = state
        try:
            self.loaded, self.is_stale = self.source.load(), False
            logger.info("Now serving %s", self.loaded.recommender.folder.path)
        except Exception as error:  # however a run is damaged, the old one must stay up
            self.is_stale = True
            logger.error("Still serving %s: %s", self.loaded.recommender.folder.path, error)

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(_SECONDS_BETWEEN_LOOKS):
            self.refresh()
