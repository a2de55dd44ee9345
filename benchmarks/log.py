"""The table of accuracy on a log: MMBlend beside the simple models, all with their defaults.

    python benchmarks/log.py orders.csv --items=products.csv --text_encoder=tfidf

Further options are those of `prepare`. Each model trains on the first nine tenths of the events, and is scored on the
last tenth. `--models` chooses others.
"""

import argparse
import time
from tempfile import TemporaryDirectory

from tabulate import tabulate

import recbole_mm

MODELS = "RecentPop,OwnItems,RecentlyTaken,WhatFollows,SparseEASE,ALS,MMBlend"
COLUMNS = {
    "with_repeats": "next period",
    "new_to_user": "new to the user",
    "next_event": "next event",
    "new_items": "unsold items",
}


def row(title, groups):
    return {"NDCG@20": title} | {name: groups[key]["ndcg@20"] for key, name in COLUMNS.items() if groups.get(key)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log")
    parser.add_argument("--models", default=MODELS)
    arguments, flags = parser.parse_known_args()
    rows = []
    with TemporaryDirectory() as scratch:
        options = dict(flag.removeprefix("--").split("=", 1) for flag in flags)
        recbole_mm.prepare(arguments.log, "log", data_path=scratch, **options)
        for model in arguments.models.split(","):
            started = time.perf_counter()
            result = recbole_mm.run(model, "log", config_dict={"data_path": scratch, "state": "error"}, saved=False)
            rows.append(row(model, result["test_groups"]) | {"seconds": round(time.perf_counter() - started)})
            if "first_stage_test_groups" in result:
                rows.append(row("its first stage alone", result["first_stage_test_groups"]))
    print(tabulate(rows, headers="keys", tablefmt="github", floatfmt=".4f"))


if __name__ == "__main__":
    main()
