"""A small shop with planted clusters, as a user's own files, for the tests of `prepare` and its readers."""

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from recbole_mm.io.atomic import Dialect
from recbole_mm.io.layouts import read_interactions
from recbole_mm.io.modality_files import ModalityFiles

ODD_IDS = ["007", "7", "NA", "null", "1e3", "1000", '"a"', "a", 'b"c', "x,y;z", "a b", "商品", "مُنتَج", "=1+1", "#1"]
ITEMS = ODD_IDS + [f"i{number}" for number in range(len(ODD_IDS), 120)]
WORDS = ["red", "green", "blue", "black", "white", "pink", "grey", "gold"]

seeded = settings(
    max_examples=30, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
ids = st.sampled_from(ODD_IDS) | st.text(
    st.characters(exclude_categories=("Cs", "Cc"), exclude_characters="\ufeff"), min_size=1, max_size=6
).filter(lambda text: text == text.strip() and text != "[PAD]")


def clicks():
    """Each user buys within one of eight clusters. Times are a second apart, which float32 cannot tell."""
    random = np.random.default_rng(0)
    users = ODD_IDS + [f"u{number}" for number in range(len(ODD_IDS), 80)]
    pairs = [
        (user, ITEMS[item])
        for number, user in enumerate(users)
        for item in random.choice(range(number % 8, len(ITEMS), 8), 10, replace=False)
    ]
    rows = pd.DataFrame(pairs, columns=["user_id", "item_id"]).sample(frac=1, random_state=0, ignore_index=True)
    return rows.assign(rating=random.integers(1, 6, len(rows)), timestamp=1_700_000_000 + random.permutation(len(rows)))


def products():
    titles = [f"{WORDS[number % 8]} {WORDS[number % 8]}ish thing" for number in range(len(ITEMS))]
    return pd.DataFrame({"item_id": ITEMS, "title": titles})


def item_vectors():
    noise = np.random.default_rng(1).normal(0, 0.1, (len(ITEMS), 8))
    return (np.eye(8)[np.arange(len(ITEMS)) % 8] + noise).astype(np.float32)


def prepared_rows(folder):
    return read_interactions(folder, Dialect(), None).reset_index(drop=True)


def prepared_vectors(folder, name, items=ITEMS):
    return ModalityFiles(folder, Dialect(), pd.Index(["[PAD]", *items]), {}).read(name).vectors[1:]


def contents(folder):
    """The bytes of a prepared folder's files, but for the YAML, which names the input."""
    return {path.name[len(folder.name) + 1 :]: path.read_bytes() for path in folder.iterdir() if path.suffix != ".yaml"}
