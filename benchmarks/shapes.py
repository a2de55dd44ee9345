"""The datasets that `suite.py` times: real or drawn interactions, with drawn features."""

import numpy as np
import pandas as pd

NARROW, REAL = (256, 384), (4096, 384)


def _tiled(rows, copies, rng):
    """Copies of all users and items. Half of the interactions lead to the same item in any copy."""
    own = np.arange(copies).repeat(len(rows))
    other = np.where(rng.random(len(own)) < 0.5, own, rng.integers(copies, size=len(own)))
    tiled = pd.concat([rows] * copies, ignore_index=True)
    tiled["userID"] += own * (rows["userID"].max() + 1)
    tiled["itemID"] += other * (rows["itemID"].max() + 1)
    return tiled


def _labelled(users, items, rng):
    labels = rng.choice(3, len(users), p=[0.8, 0.1, 0.1])
    return pd.DataFrame({"userID": users, "itemID": items, "x_label": labels})


def _drawn(n_users, n_items, each, rng):
    odds = 1 / np.arange(20, n_items + 20)
    items = [rng.choice(n_items, each, replace=False, p=odds / odds.sum()) for _ in range(n_users)]
    return _labelled(np.arange(n_users).repeat(each), np.concatenate(items), rng)


def _with_hubs(rows, rng):
    """Three items that every user has, and three users who have half of the items."""
    users, items = rows["userID"].unique(), rows["itemID"].unique()
    hubs = [_labelled(users, item, rng) for item in items[:3]]
    hubs += [_labelled(np.full(len(items[::2]), user), items[::2], rng) for user in users[:3]]
    return pd.concat([rows, *hubs]).drop_duplicates(["userID", "itemID"])


# For each name, its interactions given a function that reads Sports, and the widths of its image and text features.
SHAPES = {
    "sports": (lambda sports, rng: sports(), REAL),
    "sports-narrow": (lambda sports, rng: sports(), NARROW),
    "sports-x10": (lambda sports, rng: _tiled(sports(), 10, rng), NARROW),
    "drawn-sports": (lambda sports, rng: _drawn(35_598, 18_357, 8, rng), REAL),
    "small": (lambda sports, rng: _drawn(500, 400, 20, rng), NARROW),
    "dense-users": (lambda sports, rng: _drawn(600, 5000, 500, rng), NARROW),
    "hubs": (lambda sports, rng: _with_hubs(sports(), rng), NARROW),
    "wide": (lambda sports, rng: _drawn(5000, 4000, 15, rng), (16384, 384)),
}


def _features(n_items, width, rng):
    """Like an encoder's output: topics in a space of few dimensions, and noise in all."""
    topics = rng.standard_normal((n_items // 100, 48), np.float32)
    latent = topics[rng.integers(len(topics), size=n_items)] + rng.standard_normal((n_items, 48), np.float32)
    vectors = latent @ (rng.standard_normal((48, width), np.float32) / 10)
    vectors += rng.standard_normal(vectors.shape, np.float32) / 3
    return vectors


def write(name, root, sports_folder):
    """Write `name` in MMRec's layout, and its even and odd items as the two domains `<name>_odd` and `odd_<name>`."""

    def sports():
        path = sports_folder / f"{sports_folder.name}.inter"
        return pd.read_csv(path, sep="\t", usecols=["userID", "itemID", "x_label"])

    rng, (interactions, widths) = np.random.default_rng(0), SHAPES[name]
    rows, folder = interactions(sports, rng), root / name
    rows["itemID"] = np.unique(rows["itemID"], return_inverse=True)[1]
    folder.mkdir()
    rows.to_csv(folder / f"{name}.inter", sep="\t", index=False)
    for modality, width in zip(("image", "text"), widths, strict=True):
        np.save(folder / f"{modality}_feat.npy", _features(rows["itemID"].max() + 1, width, rng))
    for parity, pair in enumerate((f"{name}_odd", f"odd_{name}")):
        part = rows[rows["itemID"] % 2 == parity]
        test = part[part["x_label"] == 2].drop_duplicates("userID").head(10_000)  # as many as DisenCDR's pairs have
        (root / pair).mkdir()
        for file, table in (("train.txt", part[part["x_label"] == 0]), ("test.txt", test)):
            table.assign(x_label=1).to_csv(root / pair / file, sep="\t", index=False, header=False)
