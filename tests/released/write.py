"""Write the fixtures of a release: `python tests/released/write.py`, with that release installed.

The archive holds datasets, runs, a search and a comparison from generated data. Its `expected.json` has each request
with the answer that the release gave, the figures of `evaluate`, and what one more epoch led to.
"""

import contextlib
import json
import lzma
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import recbole_mm

N_USERS, N_TASTES = 48, 4
FEW_ITEMS, MORE_ITEMS = 28, 44  # the archive grows with their square
SMALL = {"data_path": "dataset", "epochs": 2, "topk": [5], "use_gpu": False}
NARROW = {"embedding_size": 2}
BLEND = NARROW | {"n_links": 4, "knn_k": 3}
RUNS = {
    "tested": ("MMBlend", "shop", BLEND),
    "deployed": ("MMBlend", "shop", BLEND | {"holdout": "none"}),
    "untimed": ("MMBlend", "untimed", BLEND),
    "joined": ("MMBlend", "pair", BLEND),
    "DisenCDR": ("DisenCDR", "pair", NARROW | {"warmup_epochs": 0, "n_layers": 1}),
    "FREEDOM": ("FREEDOM", "untimed", NARROW | {"knn_k": 3}),
    "SparseEASE": ("SparseEASE", "last_out", {}),
    "OwnItems": ("OwnItems", "shop", {}),
    "SASRec": (
        "SASRec",
        "shop",
        {"hidden_size": 2, "inner_size": 2, "n_layers": 1, "n_heads": 1, "MAX_ITEM_LIST_LENGTH": 4},
    ),
}


def events(n_events, seed, n_items=FEW_ITEMS, prefix="i"):
    """Users take mostly the items of their taste, and two items are in fashion at any time."""
    random = np.random.default_rng(seed)
    activity = np.where(np.arange(N_USERS) < 3, 8, 1)  # a few histories are long
    users = random.choice(N_USERS, n_events, p=activity / activity.sum())
    of_taste = random.integers(0, n_items // N_TASTES, n_events) * N_TASTES + users % N_TASTES
    in_fashion = np.arange(n_events) // 150 * 2 + random.integers(0, 2, n_events)
    at_random = random.integers(0, n_items, n_events)
    items = np.choose(random.choice(3, n_events, p=[0.65, 0.2, 0.15]), [of_taste, in_fashion, at_random])
    return pd.DataFrame(
        {
            "user_id": [f"u{user}" for user in users],
            "item_id": [f"{prefix}{item}" for item in items],
            "timestamp": 1_700_000_000 + 1200 * np.arange(n_events),
            "event": random.choice(["view", "cart", "purchase", "return"], n_events, p=[0.6, 0.2, 0.15, 0.05]),
        }
    )


def prepare_datasets():
    items = pd.DataFrame({"item_id": [f"i{item}" for item in range(MORE_ITEMS)]})
    items["title"] = [f"kind{item % N_TASTES} thing{item % 3}" for item in range(MORE_ITEMS)]
    content = {"items": items, "text_encoder": "tfidf"}
    recbole_mm.prepare(events(600, 0), "shop", event_weights="cart=2,purchase=5", **content)
    pairs = ["user_id", "item_id"]
    recbole_mm.prepare(events(800, 1, MORE_ITEMS)[pairs], "untimed", **content)
    recbole_mm.prepare(events(400, 2).drop(columns="event"), "last_out", split="leave_one_out")
    both = [events(500, 3)[pairs].assign(domain="x"), events(500, 4, prefix="j")[pairs].assign(domain="y")]
    recbole_mm.prepare(pd.concat(both), "pair", domains="x,y")


def requests(recommender, model):
    first, second, third, *_ = recommender.item_ids
    found = {
        "all users": {"method": "recommend", "options": {}},
        "all users, with their own items": {"method": "recommend", "options": {"exclude": "none"}},
        "a new history": {"method": "recommend_new", "options": {"histories": [third, first]}},
        "fresh events": {"method": "recommend", "options": {"users": ["u1", "u7"], "history": [second, third]}},
        "an unknown user": {"method": "recommend", "options": {"users": ["stranger"]}},
        "together": {"method": "together", "options": {"items": [first, second]}},
    }
    if model not in ("SparseEASE", "OwnItems"):
        found["similar"] = {"method": "similar", "options": {"items": [first, second]}}
    if model == "FREEDOM" or (model == "MMBlend" and first.startswith("i")):
        new = {"new_items": {"text": {"fresh": "kind1 thing2"}}}
        found["similar to a new item"] = new | {"method": "similar", "options": {"items": ["fresh"]}}
        among = {"users": ["u1", "u2"], "candidates": ["fresh", first, second]}
        found["a new item among others"] = new | {"method": "recommend", "options": among}
    if first.startswith("j"):
        found["a history of the source"] = {"method": "recommend_new", "options": {"histories": ["i1", "i5"]}}
    return found


def answers(run, model):
    recommender = recbole_mm.Recommender(run)
    found = requests(recommender, model)
    for request in found.values():
        asked = recommender.with_items(request["new_items"]) if "new_items" in request else recommender
        lists = getattr(asked, request["method"])(k=3, **request["options"])
        request["answer"] = [[query, item, float(f"{score:.5g}")] for query, _, item, score in lists]
    return found


def check_fitted(run):
    """A second stage that only keeps the first stage's order would test nothing."""
    with np.load(Path(run, "signals.npz")) as arrays:
        for name in arrays:
            if name.endswith("scorer_weights"):
                assert len(arrays[name]) > 1, f"{run} has a neutral {name}"


def after_resuming(run, **changes):
    """What a copy of the run comes to."""
    copy = shutil.copytree(run, "copy")
    result = recbole_mm.resume(copy, data_path="dataset", **changes)
    shutil.rmtree(copy)
    first_stage = result.get("first_stage_test_result", result["test_result"])
    return {"first stage": first_stage, "losses": result["epochs"][-1]["losses"]}


def interrupt_pilot(run):
    from recbole_mm.config.entry import UserConfig
    from recbole_mm.runs.conduct import train

    def stop_in_second_epoch(epoch, score):
        if epoch >= 1:
            raise KeyboardInterrupt

    config = UserConfig("MMBlend", "shop", config_dict=SMALL | BLEND | {"epochs": 3})
    with contextlib.suppress(KeyboardInterrupt):
        train(config, run, on_validation=stop_in_second_epoch)
    assert not Path(run, "run.json").exists()


def write_fixtures():
    prepare_datasets()
    expected = {}
    for name, (model, dataset, settings) in RUNS.items():
        run = f"runs/{name}"
        result = recbole_mm.run(model, dataset, config_dict=SMALL | settings, output_dir=run)
        if model == "MMBlend":
            check_fitted(run)
        expected[name] = {"requests": answers(run, model)}
        if result["test_result"]:
            figures = recbole_mm.evaluate(run, data_path="dataset")
            expected[name]["figures"] = {key: value for key, value in figures.items() if key.endswith("_result")}
            expected[name]["groups"] = figures.get("test_groups")
        if result["trained_parameters"]:
            expected[name]["longer"] = after_resuming(run, epochs=3)
    interrupt_pilot("runs/interrupted")
    expected["interrupted"] = after_resuming("runs/interrupted")
    search = recbole_mm.tune("BPR", "last_out", config_dict=SMALL | NARROW, num_samples=2, output_dir="search")
    expected["search"] = {key: value for key, value in search.items() if key.startswith("best_")}
    recbole_mm.compare("RecentPop,BPR", "last_out", config_dict=SMALL | NARROW, seeds=[1], output_dir="comparison")
    Path("expected.json").write_text(json.dumps(expected))


def is_kept(path):
    is_rendered = path.suffix in (".html", ".pdf", ".png", ".svg")
    is_log = path.suffix == ".log" or any("tensorboard" in part for part in path.parts)
    is_spare_checkpoint = path.suffix == ".pt" and path.parts[0] == "comparison"
    return path.is_file() and not (is_rendered or is_log or is_spare_checkpoint)


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"{recbole_mm.__version__.removesuffix('.dev0')}.tar.xz")
    sys.argv[1:] = []
    with tempfile.TemporaryDirectory(prefix="release") as folder, contextlib.chdir(folder):
        write_fixtures()
        with tarfile.open(target, "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
            for path in sorted(filter(is_kept, Path().rglob("*")), key=lambda path: (path.name, path)):
                archive.add(path)
