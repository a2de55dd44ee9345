"""Recall@20 for users and items that training never saw, on a dataset in MMRec's layout.

python benchmarks/cold_start.py dataset/sports --model=FREEDOM --folds=1 --learning_rate=1e-2

Each fold leaves a fifth of the users and a tenth of the items out of the dataset, and trains on the rest.
New users: their training rows are the history, and their test rows the truth. Trained users are weighted to have the
same distribution of history lengths.
New items: trained users rank the new items only. "content" is the cosine to the mean of a user's items, in whichever
modality, or join of them all, centred or not, does best on this very test.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize

sys.path.insert(0, str(Path(__file__).parents[1]))

import recbole_mm
from recbole_mm.cli.command import parse_settings

K = 20
LENGTHS = [0, 1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 25, 30, 50, np.inf]


def recalls(lists, truth):
    """Each user's recall, for lists by user id."""
    hits = [str(item) in lists[str(user)] for user, item in zip(truth["userID"], truth["itemID"], strict=True)]
    return pd.Series(hits, truth["userID"]).groupby(level=0).mean()


def new_users(recommender, train, test, is_new):
    histories = train.groupby("userID")["itemID"].agg(list)
    test = test[test["userID"].isin(histories.index)]
    lists = recommender.recommend_new(histories[is_new[histories.index]].to_dict(), K).to_dict()
    lists |= recommender.recommend(histories.index[~is_new[histories.index]], K, exclude="train").to_dict()
    recall = recalls(lists, test)
    lengths = pd.cut(histories[recall.index].map(len), LENGTHS, labels=False)
    return pd.DataFrame({"recall": recall, "new": is_new[recall.index], "length": lengths})


def content_similarity(features, train, truth, items):
    users = truth["userID"].unique()
    histories = csr_array((np.ones(len(train), np.float32), (train["userID"], train["itemID"])))[users]
    plain = {name: normalize(vectors) for name, vectors in features.items()}
    centred = {f"{name}, centred": normalize(vectors - vectors.mean(axis=0)) for name, vectors in plain.items()}
    joins = {"all": np.hstack(list(plain.values())), "all, centred": np.hstack(list(centred.values()))}
    result = {}
    for name, vectors in (plain | centred | joins).items():
        scores = (histories @ vectors[: histories.shape[1]]) @ vectors[items].T
        lists = items[scores.argpartition(-K)[:, -K:]].astype(str).tolist()
        result[f"content ({name})"] = recalls(dict(zip(map(str, users), lists, strict=True)), truth)
    return result


def new_items(recommender, features, train, truth, items):
    truth = truth[truth["userID"].isin(train["userID"])]
    given = {name: dict(zip(items, vectors[items], strict=True)) for name, vectors in features.items()}
    recommender, users = recommender.with_items(given), truth["userID"].unique()
    among_all = recommender.recommend(users, K, exclude="train").to_pandas()
    return pd.DataFrame(
        {
            "ours": recalls(recommender.recommend(users, K, allow=items).to_dict(), truth),
            "random": K / len(items),
            **content_similarity(features, train, truth, items),
            "share of places": among_all["item_id"].isin(items.astype(str)).mean(),
        }
    )


def fold(number, source, model, settings, scratch):
    rows = pd.read_csv(source / f"{source.name}.inter", sep="\t")
    rng = np.random.default_rng(1)
    is_new_user = rng.permutation(rows["userID"].max() + 1) % 5 == number
    is_new_item = rng.permutation(rows["itemID"].max() + 1) % 10 == number
    old_user, old_item = ~is_new_user[rows["userID"]], ~is_new_item[rows["itemID"]]
    (folder := scratch / source.name).mkdir()
    rows[old_user & old_item].to_csv(folder / f"{source.name}.inter", sep="\t", index=False)
    for path in source.glob("*.npy"):
        (folder / path.name).symlink_to(path.absolute())
    settings = {
        "data_path": str(scratch),
        "state": "ERROR",
        "show_progress": False,
        "extra_feature_rows": "last",
    } | settings
    result = recbole_mm.run(model, source.name, config_dict=settings, output_dir=scratch / "run")
    print(f"fold {number}: best epoch {result['best_epoch']}", flush=True)

    recommender = recbole_mm.Recommender(scratch / "run")
    known = rows["itemID"].astype(str).isin(recommender.item_ids)
    train, test = rows["x_label"] == 0, rows["x_label"] == 2
    users = new_users(recommender, rows[train & known], rows[test & known], is_new_user)
    paths = {name: source / f"{name}_feat.npy" for name in result["fingerprint"]["modalities"]}
    features = {name: np.load(path).astype(np.float32) for name, path in paths.items() if path.is_file()}
    if not features:
        return users, pd.DataFrame()
    truth = rows[test & old_user & ~old_item]
    return users, new_items(recommender, features, rows[train & old_user & known], truth, np.flatnonzero(is_new_item))


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model", default="FREEDOM")
    parser.add_argument("--folds", type=int, choices=range(1, 6), default=5)
    arguments, rest = parser.parse_known_args()
    folds = []
    for number in range(arguments.folds):
        with TemporaryDirectory() as scratch:
            folds.append(fold(number, arguments.dataset, arguments.model, parse_settings(rest), Path(scratch)))
    users, items = (pd.concat(parts) for parts in zip(*folds, strict=True))

    new = users[users["new"]]
    trained = new["length"].map(users[~users["new"]].groupby("length")["recall"].mean()).mean()
    mean = new["recall"].mean()
    print(
        f"{len(new):,} new users: {mean:.4f} +- {new['recall'].sem():.4f}, trained {trained:.4f}: {mean / trained:.0%}"
    )
    if len(items):
        means = items.mean()
        best = means.filter(like="content").idxmax()
        print(
            f"new items, {len(items):,} lists: ours {means['ours']:.4f} +- {items['ours'].sem():.4f}, "
            f"{best} {means[best]:.4f}, random {means['random']:.4f}; "
            f"among all items they take {means['share of places']:.1%} of the places"
        )


if __name__ == "__main__":
    main()
