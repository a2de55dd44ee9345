"""What `--from_run` costs and what it loses, against training afresh on the same events.

    python benchmarks/updates.py orders.csv --items=products.csv --text_encoder=tfidf

Further options are those of `prepare`. The log's last tenth is held out. Each run makes a list for each of its users,
of what is new to them, and these are scored by NDCG@20. Times are of the processor, without start-up and `prepare`.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import recbole_mm

GROWTH = 1.02  # of the log, from one update to the next
LONGEST_CHAIN = 4  # one more such update would train afresh
OF_ITEMS = {"items", "item_key", "text_columns", "text_encoder", "images"}
PAIR = ["user_id", "item_id"]


class Nights:
    def __init__(self, scratch, log, options):
        self.scratch = scratch
        self.of_items = {name: value for name, value in options.items() if name in OF_ITEMS}
        recbole_mm.prepare(
            log, "whole", data_path=scratch, **{name: options[name] for name in options.keys() - OF_ITEMS}
        )
        events = pd.read_parquet(Path(scratch, "whole", "whole.events.parquet")).astype(dict.fromkeys(PAIR, str))
        self.past = events[events["part"] < 2][[*PAIR, "timestamp", "weight"]]
        taken = events[(events["part"] == 2) & (events["weight"] > 0)]
        is_new = ~pd.MultiIndex.from_frame(taken[PAIR]).isin(pd.MultiIndex.from_frame(self.past[PAIR]))
        self.wanted = taken[is_new].groupby("user_id")["item_id"].agg(set)

    def train(self, nights_ago, earlier=None):
        """Return the run's folder, and its seconds."""
        events = self.past.iloc[: round(len(self.past) / GROWTH**nights_ago)]
        recbole_mm.prepare(events, "shop", data_path=self.scratch, overwrite=True, **self.of_items)
        settings = {"data_path": self.scratch, "checkpoint_dir": self.scratch, "holdout": "none", "state": "warning"}
        started = time.process_time()
        result = recbole_mm.run("MMBlend", "shop", config_dict=settings, from_run=earlier)
        return result["output_dir"], time.process_time() - started

    def ndcg(self, run):
        lists = recbole_mm.Recommender(run).recommend(list(self.wanted.index), 20, exclude="known").to_dict()
        discounts = 1 / np.log2(np.arange(2, 22))
        scores = []
        for user, wanted in self.wanted.items():
            hits = [place for place, item in enumerate(lists[user]) if item in wanted]
            scores.append(discounts[hits].sum() / discounts[: len(wanted)].sum())
        return np.mean(scores)

    def report(self, title, run, seconds):
        print(f"{title}: NDCG@20 {self.ndcg(run):.4f}, {seconds:.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log")
    arguments, flags = parser.parse_known_args()
    with TemporaryDirectory() as scratch:
        nights = Nights(scratch, arguments.log, dict(flag.removeprefix("--").split("=", 1) for flag in flags))
        run, seconds = nights.train(LONGEST_CHAIN + 1)
        for nights_ago in range(LONGEST_CHAIN, 0, -1):
            run, seconds = nights.train(nights_ago, run)
        nights.report(f"After {LONGEST_CHAIN} updates in a row", run, seconds)
        run, seconds = nights.train(1)
        nights.report("Trained afresh on the same events", run, seconds)
        nights.report("One update of that run", *nights.train(0, run))
        nights.report("Trained afresh on the same events", *nights.train(0))


if __name__ == "__main__":
    main()
