"""The planted datasets of the contract checks, and a log of the same kind."""

import numpy as np
import pandas as pd

from recbole_mm.checks.planted import CLUSTERS, atomic, content, disencdr, mmrec, pairs, write_rows, write_vectors  # noqa: F401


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
