"""Dataset folders that appear whole or not at all."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


@contextmanager
def staged(data_path: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield a folder with an empty subfolder for each name. They replace those of `data_path` once the block ends."""
    data_path.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=data_path) as temporary:
        new, old = Path(temporary, "new"), Path(temporary, "old")
        for folder in (old, *(new / name for name in names)):
            folder.mkdir(parents=True)
        yield new
        with ExitStack() as undo:
            moves = [(data_path / name, old / name) for name in names if (data_path / name).exists()]
            for source, target in [*moves, *((new / name, data_path / name) for name in names)]:
                source.rename(target)
                undo.callback(target.rename, source)
            undo.pop_all()
