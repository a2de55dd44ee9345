"""The second stage, on a log whose next events the first stage cannot tell: it has trends and habits."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import planted
import pytest
from scipy.sparse import csr_array

import recbole_mm
from recbole_mm import Recommender, UserError
from recbole_mm.events import item_tables
from recbole_mm.training.examples import Block, Examples
from recbole_mm.training.scorers import FOLDS, Plan, fit_scorers

QUICK = {"epochs": 3, "embedding_size": 16, "show_progress": False, "use_gpu": False, "metric_decimal_place": 8}


def habitual_log():
    """A third of the events go to the user's favourite, and a third to three items that are in fashion."""
    log, rng = planted.log(9000, n_users=300, n_items=400), np.random.default_rng(0)
    kind = rng.integers(0, 3, len(log))
    log.loc[kind == 1, "item_id"] = log["user_id"].str.replace("u", "i")
    log.loc[kind == 2, "item_id"] = "i" + pd.Series(log.index // 1300 * 3 + rng.integers(0, 3, len(log))).astype(str)
    return log


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("second")
    recbole_mm.prepare(habitual_log(), "shop", data_path=root)
    deployed = {"holdout": "none", "first_stage": "graph"}  # the graph knows no habits and no times by itself
    changes = {"tested": {}, "deployed": deployed, "alone": {"second_stage": False}}
    settings = QUICK | {"data_path": str(root)}
    return {
        name: recbole_mm.run("MMBlend", "shop", config_dict=settings | change, output_dir=root / name)
        for name, change in changes.items()
    }


def test_it_gains_and_reports_the_first_stage_too(runs):
    both, alone = runs["tested"], runs["alone"]
    assert both["first_stage_test_result"] == alone["test_result"]
    assert both["first_stage_test_groups"] == alone["test_groups"]
    assert both["seconds"]["second_stage"] > 0 and "second_stage" not in alone["seconds"]
    with (
        np.load(f"{both['output_dir']}/test_ranks.npz") as two,
        np.load(f"{alone['output_dir']}/test_ranks.npz") as one,
    ):
        assert np.array_equal(two["first_stage_items"], one["items"])
        assert np.array_equal(two["first_stage_hits"], one["hits"])
    assert both["first_stage_best_valid_result"] == alone["best_valid_result"]
    assert both["best_valid_score"] == pytest.approx(both["best_valid_result"]["recall@20"], abs=1e-8)
    for group, gain in (("known_users", 1.2), ("with_repeats", 1.05)):
        assert both["test_groups"][group]["ndcg@10"] > gain * alone["test_groups"][group]["ndcg@10"]


def test_evaluate_and_resume_repeat_the_figures(runs, tmp_path):
    result = runs["tested"]
    shutil.copytree(result["output_dir"], tmp_path / "copy")
    (tmp_path / "copy/signals.npz").unlink()
    with pytest.raises(UserError, match=r"signals\.npz is missing"):
        Recommender(tmp_path / "copy")
    for again in (recbole_mm.evaluate(result["output_dir"]), recbole_mm.resume(tmp_path / "copy")):
        for key in ("best_valid_result", "test_result", "test_groups", "first_stage_test_result"):
            assert again[key] == result[key]


def test_a_deployed_run_has_its_pilots_scorer_and_knows_habits(runs):
    folder = runs["deployed"]["output_dir"]
    with np.load(f"{folder}/signals.npz") as served, np.load(f"{folder}/pilot/scorers.npz") as fitted:
        for question in ("next_period", "next_event"):
            assert np.array_equal(served[f"scorers/{question}/weights"], fitted[f"scorers/{question}/0/weights"])
    assert runs["deployed"]["best_epoch"] == QUICK["epochs"]
    lists = Recommender(folder).recommend([f"u{n}" for n in range(30, 130)], 1, exclude="none").to_dict()
    assert np.mean([items == [user.replace("u", "i")] for user, items in lists.items()]) > 0.9


def test_new_events_count_at_once(runs):
    recommender, log = Recommender(runs["deployed"]["output_dir"]), habitual_log()
    own = log[log["user_id"] == "u50"]
    newer = pd.DataFrame(
        {"user_id": "u50", "item_id": "i77", "timestamp": log["timestamp"].max() + 9e5 * np.arange(1, 20)}
    )
    pd.concat([own, newer]).to_csv("timed.csv", index=False)
    pd.concat([own, newer]).drop(columns="timestamp").to_csv("plain.csv", index=False)
    assert "i77" not in recommender.recommend("u50", 20, exclude="none").to_dict()["u50"]
    for file in ("timed.csv", "plain.csv"):
        lists = recbole_mm.recommend(recommender.folder.path, history=Path(file), k=4, exclude="none")
        assert "i77" in lists.to_dict()["u50"]


def test_a_history_without_times_takes_those_that_the_run_knows(runs):
    recommender = Recommender(runs["deployed"]["output_dir"])
    own = habitual_log().query("user_id == 'u50'")
    own.to_csv("own.csv", index=False)
    history = {"u50": own["item_id"].tolist()}
    timed = recbole_mm.recommend(recommender.folder.path, history=Path("own.csv"))
    assert list(recommender.recommend_new(history)) == list(timed)
    assert list(recommender.recommend_new({"u50": [*history["u50"], "never seen"]})) == list(timed)
    assert recommender.recommend_new(history["u50"]).scores.tolist() != timed.scores.tolist()
    with pytest.raises(UserError, match="never seen"):
        recommender.recommend_new(["i1", "never seen"], unknown="error")


def test_filters_and_company_change_no_score(runs):
    recommender = Recommender(runs["deployed"]["output_dir"])
    alone = {item: score for _, _, item, score in recommender.recommend("u7", 10)}
    among = {item: score for user, _, item, score in recommender.recommend(None, 10) if user == "u7"}
    first, *others = alone
    filtered = {item: score for _, _, item, score in recommender.recommend("u7", 10, allow=alone, block=first)}
    assert among == pytest.approx(alone, abs=1e-4) and list(filtered) == others
    assert filtered == pytest.approx({item: alone[item] for item in others}, abs=1e-4)
    everything = recommender.recommend(["u7", "stranger"], 1000, exclude="none").to_dict()
    assert all(sorted(items) == sorted(recommender.item_ids) for items in everything.values())


def test_export_says_that_it_leaves_it_out(runs, tmp_path):
    for name, is_left_out in (("tested", True), ("alone", False)):
        recbole_mm.export(runs[name]["output_dir"], tmp_path / name)
        assert json.loads((tmp_path / name / "export.json").read_text())["second_stage_left_out"] is is_left_out
    assert (np.load(tmp_path / "tested/items.npy") == np.load(tmp_path / "alone/items.npy")).all()


@pytest.mark.parametrize(("model", "dataset"), [("FREEDOM", "mmrec"), ("BPR", "planted"), ("DisenCDR", "a_b")])
def test_any_model_with_vectors_can_be_its_first_stage(model, dataset, data_path):
    settings = {"epochs": 1, "data_path": str(data_path), "second_stage": True, "valid_share": 0.2}
    settings |= {"warmup_epochs": 0, "eval_args": {"mode": "uni50"}} if model == "DisenCDR" else {}
    result = recbole_mm.run(model, dataset, config_dict=settings)
    both, alone = (result[key].get("target", result[key]) for key in ("test_result", "first_stage_test_result"))
    assert both["ndcg@10"] > 1.5 * alone["ndcg@10"]


def test_a_log_of_few_users_still_learns_their_habits():
    """The graph counts an item once for each user, so only the second stage can learn them."""
    log = habitual_log()
    recbole_mm.prepare(log[log["user_id"].isin(log["user_id"].unique()[:20])], "few")
    result = recbole_mm.run("MMBlend", "few", config_dict=QUICK | {"repeatable": True, "first_stage": "graph"})
    assert result["test_result"]["ndcg@10"] > 1.5 * result["first_stage_test_result"]["ndcg@10"]


def test_histories_too_short_to_learn_from_do_as_well_as_popularity():
    odds = 1 / np.arange(3, 3003)
    items = np.random.default_rng(0).choice(3000, 9000, p=odds / odds.sum())
    recbole_mm.prepare(pd.DataFrame({"user_id": np.arange(9000) // 3, "item_id": items}), "short")
    ours, popular = recbole_mm.run("MMBlend", "short", config_dict=QUICK), recbole_mm.run("RecentPop", "short")
    assert ours["test_result"]["recall@20"] > 0.9 * popular["test_result"]["recall@20"]


def test_a_model_without_vectors_is_refused(data_path):
    with pytest.raises(UserError, match="second_stage: ItemKNN"):
        recbole_mm.run("ItemKNN", "planted", config_dict={"data_path": str(data_path), "second_stage": True})


def examples(signal, users=300):
    """Each user takes one of 30 candidates, by the first stage's score and by `signal` times the second feature."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(users, 30, 3)).astype(np.float16)
    liking = 2 * features[..., 0] + signal * features[..., 1] + rng.gumbel(size=(users, 30))
    block = Block(np.arange(users), features, np.ones((users, 1, 30), bool), liking == liking.max(1, keepdims=True))
    return Examples(block, ("first", "useful", "noise"), {"first_stage": 30}, n_unsold=0, n_unsold_taken=0)


def fitted(given, needs_proof=True):
    return fit_scorers(given, Plan(hidden_units=16, judged_list=0, needs_proof=needs_proof))


def scores(scorer, given):
    columns = [given.names.index(name) for name in scorer.features]
    return scorer(given.block.features[..., columns].mT.astype(np.float32))


def test_a_folds_scorer_has_not_seen_the_folds_labels():
    given, other = examples(3), examples(3)
    other.block.taken[0] = np.roll(other.block.taken[0], 1)
    (_, *folds), (_, *other_folds) = fitted(given), fitted(other)
    same = [np.array_equal(a.weights, b.weights) for a, b in zip(folds, other_folds, strict=True)]
    assert same == [True] + [False] * (FOLDS - 1)


def test_the_served_scorer_is_the_mean_of_the_folds():
    given = examples(3)
    served, *folds = fitted(given)
    assert not served.is_neutral
    np.testing.assert_allclose(scores(served, given), np.mean([scores(own, given) for own in folds], 0), atol=1e-4)


def test_one_user_is_scored_as_in_a_batch():
    given = examples(3)
    scorer = fitted(given)[0]
    lowered = replace(scorer, biases=scorer.biases - 100 * np.eye(len(scorer.biases))[0])
    np.testing.assert_allclose(lowered(given.block.features[0].T), scores(scorer, given)[0] - 100, atol=1e-3)


def test_without_a_gain_the_first_stages_order_stays():
    for given in (examples(0), examples(3, users=10)):
        assert np.array_equal(scores(fitted(given)[0], given), given.block.features[..., 0])


def test_a_scorer_that_validation_shows_to_be_worse_is_not_kept():
    """Two folds follow the second feature in opposite directions, and for the third the first stage is right."""
    given = examples(3, users=60)
    given.block.features[..., 1] *= np.array([1, -1, 0])[given.block.users % FOLDS, None]
    first = given.block.features[..., 0]
    given.block.taken[2::FOLDS] = (first == first.max(1, keepdims=True))[2::FOLDS]
    assert all(scorer.is_neutral for scorer in fitted(given, needs_proof=False))
    assert not fitted(examples(3, users=24), needs_proof=False)[0].is_neutral


def test_fitting_finds_the_odds_that_made_the_labels():
    given = examples(1, users=3000)
    found = scores(fitted(given)[0], given)
    true = given.block.features.astype(np.float32) @ [2, 1, 0]
    likely = true > np.median(true)  # labels say little of the others
    assert np.std((found - true)[likely]) < 0.2


@pytest.mark.parametrize("seed", range(5))
def test_a_table_keeps_each_rows_strongest_entries(seed):
    dense = np.random.default_rng(seed).random((30, 30)).astype(np.float32)
    dense *= dense > 0.2 * seed
    found = item_tables.strongest(csr_array(dense), 4).toarray()
    np.fill_diagonal(dense, 0)
    assert np.array_equal(found, dense * (dense >= np.sort(dense)[:, [-4]]))
