"""Small datasets with a known answer: users and items fall into clusters, and content reveals the cluster."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from recbole_mm.io.files import write_yaml

CLUSTERS = 4


def write_rows(path: Path, header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in [header, *rows] if row), encoding="utf-8")


def write_vectors(path: Path, name: str, ids: Iterable[object], vectors: np.ndarray) -> None:
    rows = [(item, " ".join(f"{value:.6g}" for value in vector)) for item, vector in zip(ids, vectors, strict=True)]
    write_rows(path, ["item_id:token", f"{name}:float_seq"], rows)


def pairs(
    n_users: int, n_items: int, per_user: int, rng: np.random.Generator, noise: int = 0, clusters: int = CLUSTERS
) -> list[tuple[int, int]]:
    """Each user has `per_user` items of their own cluster, number % clusters, and `noise` items of others."""
    items, result = np.arange(n_items), []
    for user in range(n_users):
        own = items % clusters == user % clusters
        chosen = [*rng.choice(items[own], per_user, replace=False), *rng.choice(items[~own], noise, replace=False)]
        result += [(user, int(item)) for item in chosen]
    return result


def content(n_items: int, width: int, rng: np.random.Generator) -> np.ndarray:
    centres = rng.normal(size=(CLUSTERS, width))
    return (centres[np.arange(n_items) % CLUSTERS] + 0.4 * rng.normal(size=(n_items, width))).astype(np.float32)


def atomic(
    root: Path,
    name: str = "planted",
    n_users: int = 120,
    n_items: int = 100,
    per_user: int = 10,
    noise: int = 0,
    widths: Mapping[str, int] | None = None,
) -> Path:
    """RecBole's layout, with ids u0, u1 ... and i0, i1 ..."""
    rng, folder = np.random.default_rng(0), root / name
    rows = [(f"u{user}", f"i{item}") for user, item in pairs(n_users, n_items, per_user, rng, noise)]
    write_rows(folder / f"{name}.inter", ["user_id:token", "item_id:token"], rows)
    for modality, width in ({"image": 12, "text": 8} if widths is None else widths).items():
        ids = [f"i{item}" for item in range(n_items)]
        write_vectors(folder / f"{name}.{modality}", modality, ids, content(n_items, width, rng))
    return folder


def _runs(n_items: int, rng: np.random.Generator) -> list[int]:
    """Five runs of 3 to 5 items, in which each follows the one before it in its cluster. No item comes twice."""
    history: list[int] = []
    for length in rng.integers(3, 6, 5):
        while True:
            run = (rng.integers(n_items) + CLUSTERS * np.arange(length)) % n_items
            if not np.isin(run, history).any():
                break
        history += run.tolist()
    return history


def ordered(root: Path, name: str = "ordered", n_users: int = 120, n_items: int = 100) -> Path:
    """Split by leave-one-out. A history's last item reveals the next, and its set of items does not."""
    rng, folder = np.random.default_rng(3), root / name
    histories = [_runs(n_items, rng) for _ in range(n_users)]
    events = [[(f"u{user}", f"i{item}", time) for time, item in enumerate(own)] for user, own in enumerate(histories)]
    for phase, part in {"train": slice(-2), "valid": slice(-2, -1), "test": slice(-1, None)}.items():
        rows = [row for own in events for row in own[part]]
        write_rows(folder / f"{name}.{phase}.inter", ["user_id:token", "item_id:token", "timestamp:float"], rows)
    for modality, width in {"image": 12, "text": 8}.items():
        ids = [f"i{item}" for item in range(n_items)]
        write_vectors(folder / f"{name}.{modality}", modality, ids, content(n_items, width, rng))
    settings = {
        "benchmark_filename": ["train", "valid", "test"],
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "about": {"split": "leave_one_out"},
    }
    write_yaml(folder / f"{name}.yaml", settings)
    return folder


def mmrec(root: Path, name: str = "mmrec", n_users: int = 120, n_items: int = 100) -> Path:
    """MMRec's layout: of each user's ten rows, six train, two validate and two test."""
    rng, folder = np.random.default_rng(1), root / name
    labels = [0] * 6 + [1, 1, 2, 2]
    rows = [(user, item, labels[n % 10]) for n, (user, item) in enumerate(pairs(n_users, n_items, 10, rng))]
    write_rows(folder / f"{name}.inter", ["userID", "itemID", "x_label"], rows)
    np.save(folder / "image_feat.npy", content(n_items, 12, rng))
    np.save(folder / "text_feat.npy", content(n_items, 8, rng).astype(np.float64))
    return folder


def disencdr(
    root: Path,
    first: str = "a",
    second: str = "b",
    n_users: int = 120,
    n_items: int = 100,
    per_user: tuple[int, int] = (8, 8),
) -> Path:
    """DisenCDR's layout, as the dataset `<first>_<second>`: each user's last row in each domain is the test."""
    rng = np.random.default_rng(2)
    for name, count in zip((f"{first}_{second}", f"{second}_{first}"), per_user, strict=True):
        rows = [(*pair, 1) for pair in pairs(n_users, n_items, count, rng)]
        write_rows(root / name / "train.txt", None, [row for n, row in enumerate(rows, 1) if n % count])
        write_rows(root / name / "test.txt", None, rows[count - 1 :: count])
    return root / f"{first}_{second}"
