"""Small datasets with a known answer: users and items fall into clusters, and content reveals the cluster."""

import numpy as np
import pandas as pd

CLUSTERS = 4


def write_rows(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in [header, *rows] if row), encoding="utf-8")


def write_vectors(path, name, ids, vectors):
    rows = [(item, " ".join(f"{value:.6g}" for value in vector)) for item, vector in zip(ids, vectors, strict=True)]
    write_rows(path, ["item_id:token", f"{name}:float_seq"], rows)


def pairs(n_users, n_items, per_user, rng, noise=0, clusters=CLUSTERS):
    """Each user has `per_user` items of their own cluster, number % clusters, and `noise` items of others."""
    items = np.arange(n_items)
    result = []
    for user in range(n_users):
        own = items % clusters == user % clusters
        chosen = [*rng.choice(items[own], per_user, replace=False), *rng.choice(items[~own], noise, replace=False)]
        result += [(user, int(item)) for item in chosen]
    return result


def content(n_items, width, rng):
    centres = rng.normal(size=(CLUSTERS, width))
    return (centres[np.arange(n_items) % CLUSTERS] + 0.4 * rng.normal(size=(n_items, width))).astype(np.float32)


def atomic(root, name="planted", n_users=120, n_items=100, per_user=10, noise=0, widths=None):
    """RecBole's layout, with ids u0, u1 ... and i0, i1 ..."""
    rng, folder = np.random.default_rng(0), root / name
    rows = [(f"u{user}", f"i{item}") for user, item in pairs(n_users, n_items, per_user, rng, noise)]
    write_rows(folder / f"{name}.inter", ["user_id:token", "item_id:token"], rows)
    for modality, width in ({"image": 12, "text": 8} if widths is None else widths).items():
        ids = [f"i{item}" for item in range(n_items)]
        write_vectors(folder / f"{name}.{modality}", modality, ids, content(n_items, width, rng))
    return folder


def mmrec(root, name="mmrec", n_users=120, n_items=100):
    """MMRec's layout: of each user's ten rows, six train, two validate and two test."""
    rng, folder = np.random.default_rng(1), root / name
    labels = [0] * 6 + [1, 1, 2, 2]
    rows = [(user, item, labels[n % 10]) for n, (user, item) in enumerate(pairs(n_users, n_items, 10, rng))]
    write_rows(folder / f"{name}.inter", ["userID", "itemID", "x_label"], rows)
    np.save(folder / "image_feat.npy", content(n_items, 12, rng))
    np.save(folder / "text_feat.npy", content(n_items, 8, rng).astype(np.float64))
    return folder


def disencdr(root, first="a", second="b", n_users=120, n_items=100, per_user=(8, 8)):
    """DisenCDR's layout, as the dataset `<first>_<second>`: each user's last row in each domain is the test."""
    rng = np.random.default_rng(2)
    for name, count in zip((f"{first}_{second}", f"{second}_{first}"), per_user, strict=True):
        rows = [(*pair, 1) for pair in pairs(n_users, n_items, count, rng)]
        write_rows(root / name / "train.txt", None, [row for n, row in enumerate(rows, 1) if n % count])
        write_rows(root / name / "test.txt", None, rows[count - 1 :: count])
    return root / f"{first}_{second}"


def log(rows=3000, n_users=150, n_items=100, seed=3):
    """Hourly events with repeats. Users keep to their cluster, and users and items go on arriving."""
    rng = np.random.default_rng(seed)
    arrived = np.linspace(0.5, 1, rows)
    users = (rng.random(rows) * arrived * n_users).astype(int)
    items = (rng.random(rows) * arrived * n_items / CLUSTERS).astype(int) * CLUSTERS + users % CLUSTERS
    ids = {"user_id": [f"u{user}" for user in users], "item_id": [f"i{item}" for item in items]}
    return pd.DataFrame(ids | {"timestamp": 1_700_000_000 + 3600 * np.arange(rows)})


def titles(n_items=100):
    rows = [(f"i{n}", f"colour{n % CLUSTERS} shape{n % CLUSTERS} size{n % 7} line{n % 11}") for n in range(n_items)]
    return pd.DataFrame(rows, columns=["item_id", "title"])


def orders():
    """`log` as a shop exports it."""
    events = log()
    dates = pd.to_datetime(events["timestamp"], unit="s").astype(str)
    return pd.DataFrame({"Customer": events["user_id"], "Product": events["item_id"], "When": dates, "Quantity": 1})


def products():
    numbers = np.arange(100)
    return (
        titles()
        .rename(columns={"item_id": "sku"})
        .assign(
            category=np.array(["Kitchen", "Toys", "Bath, bed", "Garden"])[numbers // 3 % 4],
            price=numbers / 2 + 0.25,
            stock=pd.array([None if n % 9 == 0 else n % 3 for n in numbers], "Int64"),
        )
    )
