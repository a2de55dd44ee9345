"""A shop's log in which order, kinds of event and new items all matter.

Item n is of the cluster n % 4, as its title tells. A visit keeps to one cluster, and mostly goes from n to n + 4.
"""

from unittest.mock import patch

import numpy as np
import pandas as pd

import recbole_mm

START, HOUR, N_EVENTS = 1_700_000_000, 3600, 4000
END = START + HOUR * N_EVENTS
N_USERS, N_AT_START, N_SOLD = 120, 60, 160
NEW = [f"i{n}" for n in range(200, 208)]  # listed at the end of the log
STALE = [f"i{n}" for n in range(208, 216)]  # listed long before it, and never sold

SMALL_MMBLEND = {"embedding_size": 16, "n_negatives": 64}
SETTINGS = {"use_gpu": False, "show_progress": False}
SETTINGS |= {"metrics": ["Recall", "NDCG"], "topk": [10], "valid_metric": "ndcg@10", "metric_decimal_place": 8}


def cluster(token):
    return int(token[1:]) % 4


def _listed_at(number):
    return START + (END - START) * max(0, number - N_AT_START) / (N_SOLD - N_AT_START)


def log(seed=0):
    """Most visits are to the user's own cluster, and many start at its newest item. Some views end in a purchase."""
    rng, rows = np.random.default_rng(seed), []
    while len(rows) < N_EVENTS:
        user, n_listed = rng.integers(N_USERS), N_AT_START + (N_SOLD - N_AT_START) * len(rows) // N_EVENTS
        shelf = np.arange(user % 4 if rng.random() < 0.85 else rng.integers(4), n_listed, 4)
        place = -1 if rng.random() < 0.4 else rng.integers(len(shelf))
        for _ in range(rng.integers(2, 6)):
            kinds = ["view", "buy"] if rng.random() < 0.25 else ["view"]
            rows += [(f"u{user}", f"i{shelf[place]}", kind) for kind in kinds]
            place = (place + 1) % len(shelf) if rng.random() < 0.7 else rng.integers(len(shelf))
    events = pd.DataFrame(rows[:N_EVENTS], columns=["user_id", "item_id", "event"])
    return events.assign(timestamp=START + HOUR * np.arange(N_EVENTS))


def products(ids):
    titles = [f"colour{cluster(item)} shape{cluster(item)} size{int(item[1:]) % 7}" for item in ids]
    return pd.DataFrame({"item_id": ids, "title": titles})


def catalogue():
    dates = {f"i{n}": _listed_at(n) for n in range(N_SOLD)}
    dates |= dict.fromkeys(NEW, END - HOUR) | dict.fromkeys(STALE, START - 10**8)
    return products(list(dates)).assign(listed_at=[int(date) for date in dates.values()])


def prepare(events=None, name="shop", items=None, **options):
    events, items = log() if events is None else events, catalogue() if items is None else items
    return recbole_mm.prepare(events, name, items=items, **{"text_encoder": "tfidf", "overwrite": True} | options)


def small_scorer_steps():
    """The usual steps of the second stage's fit are sized for real logs, and would be most of a test's time."""
    return patch("recbole_mm.training.scorers._CANDIDATES_PER_STEP", 2000)


def train(output_dir, model="MMBlend", name="shop", **settings):
    usual = SETTINGS | (SMALL_MMBLEND if model == "MMBlend" else {})
    with small_scorer_steps():
        return recbole_mm.run(model, name, config_dict=usual | settings, output_dir=output_dir)


def as_history(events):
    """Rows of the log, as a request gives them."""
    return [{"item": row.item_id, "time": row.timestamp, "event": row.event} for row in events.itertuples()]


def listed(lists):
    return [row[2] for row in lists]
