"""Opening a run so that no request has to read a file or wait. Only this file knows what a `Recommender` holds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from recbole_mm.errors import UserError
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.serving.recommender import Recommender

Stamp = tuple[object, ...]  # of some files; it changes whenever one of them does


def stamp_of(paths: Iterable[Path]) -> Stamp:
    stamps: list[object] = []
    for path in paths:
        try:
            status = path.stat()
            stamps.append((path, status.st_ino, status.st_mtime_ns, status.st_size))
        except OSError:
            stamps.append((path, "missing"))
    return tuple(stamps)


def stamp_of_run(path: Path) -> Stamp:
    """A run writes its result last, so that changes with any of its files."""
    folder = RunFolder(path)
    return stamp_of([folder.manifest, folder.result])


@dataclass(frozen=True, eq=False)
class Loaded:
    """A run that is ready to answer."""

    name: str
    model: str
    finished: float  # in seconds since 1970
    recommender: Recommender
    without_feed: Recommender  # kept, so that a new feed need not wait for the run to be opened again
    run_stamp: Stamp
    feed_stamp: Stamp = ()

    @classmethod
    def open(cls, path: Path, domain: str | None) -> Self:
        stamp, folder = stamp_of_run(path), RunFolder(path)
        recommender = Recommender(path.resolve(), domain)
        recommender.warm_up()
        model, finished = folder.read_manifest()["model"], folder.result.stat().st_mtime
        if stamp_of_run(path) != stamp:
            raise UserError(f"{path} changed while it was read.")
        return cls(path.name, model, finished, recommender, recommender, stamp)

    def with_feed(self, paths: list[Path]) -> Self:
        """The stamp is taken first, so a feed that is replaced meanwhile is read again at the next look."""
        if not paths:
            return self
        stamp = stamp_of(paths)
        recommender = self.without_feed.with_item_files(paths)
        recommender.warm_up()
        return replace(self, recommender=recommender, feed_stamp=stamp)

    @property
    def n_users(self) -> int:
        return len(self.recommender.user_ids)

    @property
    def n_items(self) -> int:
        return len(self.recommender.item_ids)

    @property
    def index_recall(self) -> float | None:
        """None if the run has no index."""
        index = self.recommender.stages.first.index
        return index.recall if index else None
