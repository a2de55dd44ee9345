"""Runs on a log that is split by time, and the baselines that read its times."""

import numpy as np
import pandas as pd
import planted
import pytest
import torch
from visits import small_scorer_steps

import recbole_mm
from recbole_mm import Recommender, UserError
from recbole_mm.config.registry import model_class
from recbole_mm.io.shipped import shipped_models

QUICK = {"epochs": 2, "show_progress": False, "use_gpu": False, "metric_decimal_place": 8, "topk": [5]}
QUICK |= {"valid_metric": "recall@5"}
SHORT = {"MAX_ITEM_LIST_LENGTH": 8}
ONE_DOMAIN = [name for name in shipped_models() if not model_class(name).is_cross_domain]


def prepare(log, name="shop", items=None, **options):
    items = planted.titles() if items is None else items
    recbole_mm.prepare(log, name, items=items, text_encoder="tfidf", **options)
    return pd.read_parquet(f"dataset/{name}/{name}.events.parquet").astype({"user_id": str, "item_id": str})


def run(model, dataset="shop", **settings):
    with small_scorer_steps():
        short = SHORT if model_class(model).is_sequential else {}
        return recbole_mm.run(model, dataset, config_dict=QUICK | short | settings)


def weights(path):
    return {name: value.to_dense() for name, value in torch.load(path, weights_only=True)["state_dict"].items()}


def with_other_future(log, start):
    """From `start` on, other users take other items, some of which have words of their own."""
    later = planted.log(len(log), n_users=300, n_items=160, seed=9)
    return pd.concat([log[:start], later[start:]])


@pytest.mark.parametrize("model", [*ONE_DOMAIN, "GRU4Rec", "BPR", "LightGCN", "MultiVAE"])
def test_nothing_after_a_cut_changes_what_was_fitted_before_it(model):
    log, more = planted.log(), planted.titles(160)
    more.loc[100:, "title"] += " novel colour0 words"
    core = {"k_core": [5]}
    prepare(log, "same", **core)
    prepare(with_other_future(log, 2410), "valid", more, **core)
    prepare(with_other_future(log, 2710), "test", more, **core)
    same, valid, test = (run(model, name) for name in ("same", "valid", "test"))

    for other, file in ((valid, "pilot/last.pt"), (test, "pilot/best.pt"), (test, "best.pt")):
        expected, found = (weights(f"{result['output_dir']}/{file}") for result in (same, other))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    if model == "MMBlend":  # it ranks unsold items too, so its lists are the same only for the same catalogue
        prepare(log, "listed", more, **core)
        same = run(model, "listed")
    assert same["best_valid_result"] == test["best_valid_result"] != valid["best_valid_result"]
    assert same["test_result"] != test["test_result"]
    if model in ONE_DOMAIN:
        lists = [recbole_mm.recommend(result["output_dir"], exclude="none").to_pandas() for result in (same, test)]
        pd.testing.assert_frame_equal(*lists)


def scored(lists, wanted):
    hits = lists.merge(wanted, on=["user_id", "item_id"])
    sizes = wanted.groupby("user_id").size()
    gains = (1 / np.log2(hits["rank"] + 1)).groupby(hits["user_id"]).sum()
    best = np.cumsum(1 / np.log2(np.arange(5) + 2))[sizes.clip(upper=5) - 1]
    recall = (hits.groupby("user_id").size() / sizes).fillna(0).mean()
    return {"recall@5": recall, "ndcg@5": (gains.reindex(sizes.index, fill_value=0) / best).mean()}


@pytest.mark.parametrize(
    "model", ["MMBlend", "FREEDOM", "OwnItems", "SparseEASE", "ALS", "SASRec", "RecentlyTaken", "WhatFollows"]
)
def test_each_group_is_the_score_of_the_lists_that_serving_gives(model):
    events = prepare(planted.log())[["user_id", "item_id", "part"]]
    result = run(model)
    past, future = (rows.drop(columns="part").drop_duplicates() for _, rows in events.groupby(events["part"] == 2))
    new = future.merge(past, how="left", indicator=True).query("_merge == 'left_only'").drop(columns="_merge")
    is_known = new["user_id"].isin(past["user_id"])
    assert not is_known.all() and not new["item_id"].isin(past["item_id"]).all()

    groups = {"new_to_user": new, "known_users": new[is_known], "new_users": new[~is_known], "with_repeats": future}
    for name, wanted in groups.items():
        exclude = "none" if name == "with_repeats" else "train"
        lists = Recommender(result["output_dir"]).recommend(wanted["user_id"].unique().tolist(), 5, exclude=exclude)
        assert result["test_groups"][name] == pytest.approx(scored(lists.to_pandas(), wanted), abs=1e-6), name
    assert result["test_result"] == result["test_groups"]["new_to_user"]


def test_repeatable_asks_the_other_question():
    prepare(planted.log())
    result = run("OwnItems", repeatable=True)
    assert result["test_result"] == result["test_groups"]["with_repeats"] != result["test_groups"]["new_to_user"]
    assert recbole_mm.evaluate(result["output_dir"])["test_groups"] == result["test_groups"]


def test_users_without_a_history_do_not_choose_the_epoch():
    log = planted.log()
    strangers = log.copy()
    is_late = ~log["user_id"].isin(log["user_id"][:2400]) & (log.index < 2700)
    strangers.loc[is_late, "item_id"] = "i0"
    prepare(log), prepare(strangers, "other")
    assert is_late.any() and run("BPR")["best_valid_result"] == run("BPR", "other")["best_valid_result"]


def test_negatives_are_items_with_a_training_row(build, tmp_path):
    folder = planted.atomic(tmp_path, n_users=20, n_items=400)

    def untrained_share(model, **settings):
        _, data, _ = build(model, data_path=str(folder.parent), **settings)
        drawn = torch.cat([batch["neg_item_id"] for _ in range(5) for batch in data.train])
        return (~torch.isin(drawn, data.train.dataset.inter_feat["item_id"])).float().mean()

    assert untrained_share("FREEDOM", repeatable=True) == 0
    assert untrained_share("FREEDOM") == 0 < untrained_share("FREEDOM", negatives_from="all")


@pytest.mark.parametrize("model", ["SparseEASE", "ALS", "SASRec", "GRU4Rec"])
def test_personal_baselines_beat_popularity_on_planted_clusters(model):
    prepare(planted.log())
    settings = {"ALS": {"embedding_size": 4, "reg_weight": 1.0}, "SparseEASE": {}}.get(model)
    sequential = {"epochs": 4, "learning_rate": 0.01, "train_batch_size": 16 if model == "SASRec" else 128}
    ours, popular = run(model, **(sequential if settings is None else settings)), run("RecentPop")
    assert ours["test_groups"]["known_users"]["recall@5"] > 2 * popular["test_groups"]["known_users"]["recall@5"]
    assert ours["test_groups"]["new_users"] == popular["test_groups"]["new_users"]


def test_recent_popularity_and_own_items_read_the_times():
    log = planted.log()
    log.loc[:600, "item_id"], log.loc[2900:2990, "item_id"] = "old", "hit"
    log.loc[2995:, "user_id"], log.loc[2995:, "item_id"] = "last", ["i1", "i2", "i2", "i2", "i3"]
    prepare(log)

    def top(model, user, k, **settings):
        folder = run(model, holdout="none", **settings)["output_dir"]
        return recbole_mm.recommend(folder, [user], k, exclude="none").to_pandas()["item_id"].tolist()

    assert top("RecentPop", "last", 1) == top("OwnItems", "stranger", 1) == ["hit"]
    assert top("RecentPop", "last", 1, half_life=None) == ["old"]
    assert top("OwnItems", "last", 4) == ["i2", "i3", "i1", "hit"]


def test_sparse_ease_is_ease_within_its_bounds(build):
    _, data, model = build("SparseEASE", reg_weight=7.0)
    model.fit()
    taken = data.train.dataset.inter_matrix().toarray()
    inverse = np.linalg.inv(taken.T @ taken + 7 * np.eye(taken.shape[1]))
    expected = taken @ (np.eye(len(inverse)) - inverse / inverse.diagonal())
    found = model.eval().full_sort_predict({"user_id": torch.arange(len(taken))}).view(taken.shape)
    np.testing.assert_allclose(found, expected, atol=2e-4)

    _, _, small = build("SparseEASE", max_items=30, n_links=5)
    small.fit()
    assert small.weights.shape[1] == 5 and small.weights.any(1).sum() <= 30


def test_a_comparison_has_sequential_models_and_names_its_groups(tmp_path):
    prepare(planted.log())
    recbole_mm.compare(["RecentPop", "SASRec"], "shop", config_dict=QUICK | SHORT, seeds=[1], output_dir=tmp_path / "c")
    page = (tmp_path / "c/report.html").read_text()
    assert all(word in page for word in ("SASRec", "known_users", "with_repeats", "users without a history"))


def test_sequential_models_need_times(data_path):
    with pytest.raises(UserError, match="split by time"):
        run("SASRec", "planted", data_path=str(data_path))
