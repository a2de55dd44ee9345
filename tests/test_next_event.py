"""Lists that follow what a visitor is doing now, and the figures that judge them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import visits
from visits import as_history, cluster, listed

import recbole_mm
from recbole_mm import Recommender

TEST_START = 3600  # the first row of the test period


@pytest.fixture(scope="module")
def shop(live_run):
    return Recommender(live_run)


@pytest.fixture(scope="module")
def of_purchases(tmp_path_factory):
    """The result of a run that aims at purchases, and is tested."""
    root = tmp_path_factory.mktemp("purchases")
    visits.prepare(data_path=root, target_events="buy")
    return visits.train(root / "run", data_path=str(root))


def test_a_list_follows_the_end_of_its_history(shop):
    history = ["i1", "i5", "i9", "i2", "i6", "i10"]
    forwards, backwards = (
        listed(shop.recommend(history=own, k=5, block=visits.NEW)) for own in (history, history[::-1])
    )
    assert forwards[0] == "i14"
    assert [cluster(item) for item in forwards + backwards] == [2] * 5 + [1] * 5


def test_a_known_users_list_follows_their_fresh_events(shop):
    assert {cluster(item) for item in listed(shop.recommend("u1", 3, exclude="none"))} == {1}
    assert "i14" in listed(shop.recommend("u1", 3, history=["i2", "i6", "i10"], exclude="none"))


@pytest.mark.parametrize("user", [None, "u1"])
def test_a_history_is_the_same_in_python_and_in_a_file(shop, user):
    events = pd.DataFrame(
        {"user_id": "u1", "item_id": ["i2", "i6", "i6", "i3"], "event": ["view", "view", "buy", "view"]}
    )
    events["timestamp"] = visits.END + np.array([0, 60, 200, 9000])

    def answer(history):
        return list(recbole_mm.recommend(shop.folder.path, user, 1000, history=history, exclude="none"))

    dated = events.assign(timestamp=pd.to_datetime(events["timestamp"], unit="s").astype(str))
    dated[::-1].to_csv("events.csv", index=False)
    expected = answer({"u1": as_history(events)})
    assert answer(Path("events.csv")) == answer({"u1": as_history(dated)}) == expected
    assert answer({"u1": as_history(events.assign(event="view"))}) != expected
    assert answer({"u1": as_history(events.assign(timestamp=visits.END + np.arange(4)))}) != expected


def test_with_target_events_only_what_was_bought_is_hidden(of_purchases):
    shop = Recommender(of_purchases["output_dir"])
    own = visits.log()[:TEST_START].query("user_id == 'u1'")
    bought, everything = set(own.query("event == 'buy'")["item_id"]), set(shop.item_ids)
    assert bought and set(own["item_id"]) - bought
    assert everything - set(listed(shop.recommend("u1", 1000))) == bought
    assert everything - set(listed(shop.recommend("u1", 1000, exclude="known"))) == set(own["item_id"])

    visit = shop.recommend(history=[{"item": "i2", "event": "buy"}, {"item": "i30", "event": "view"}], k=1000)
    assert everything - set(listed(visit)) == {"i2"}
    assert listed(visit)[0] == "i30"  # here a purchase always follows a view of the same item


def test_the_next_event_figure_is_that_of_the_lists_that_serving_gives(of_purchases):
    log, shop = visits.log(), Recommender(of_purchases["output_dir"])
    asked = log[TEST_START:].query("event == 'buy'")
    histories = {
        str(row): as_history(log[:row][log["user_id"][:row] == user]) for row, user in asked["user_id"].items()
    }
    lists = shop.recommend_new(histories, 10).to_pandas()
    hits = lists[lists["item_id"] == asked["item_id"][lists["user_id"].astype(int)].to_numpy()]
    gains = pd.Series(1 / np.log2(hits["rank"].to_numpy() + 1), hits["user_id"].astype(int)).reindex(
        asked.index, fill_value=0
    )

    groups, is_unsold = of_purchases["test_groups"], ~asked["item_id"].isin(log["item_id"][:TEST_START])
    assert groups["next_event"]["ndcg@10"] == pytest.approx(gains.mean(), abs=1e-6)
    assert groups["new_items"]["ndcg@10"] == pytest.approx(gains[is_unsold].mean(), abs=1e-6)
    assert gains.mean() > 0.5 and gains[is_unsold].mean() > 0


def lists_by_user(run):
    """The lists for each user's test events, in their order."""
    with np.load(f"{run}/test_ranks.npz") as ranks:
        users, lists = ranks["users"], ranks["items"]
    return {user: lists[users == number].tolist() for number, user in enumerate(Recommender(run).user_ids, 1)}


def test_no_event_at_or_after_a_querys_time_changes_its_list_or_what_was_fitted():
    """From one row of the test period on, the events differ. That row keeps only its user and its time."""
    log, other, row = visits.log(), visits.log(seed=1), TEST_START + 200
    other = pd.concat([log[:row], other[row:]])
    other.loc[row, "user_id"] = log["user_id"][row]
    assert other["item_id"][row] != log["item_id"][row]
    items = visits.catalogue()  # with titles of their own, since rounding would order unsold items of one title
    items["title"] += [f" line{int(item[1:]) % 11}" for item in items["item_id"]]
    for name, events in (("one", log), ("other", other)):
        visits.prepare(events, name, items)
        visits.train(name, name=name, question="next_event")

    for file in ("pilot/scorers.npz", "signals.npz", "content.npz", "vectors.npz"):
        with np.load(f"one/{file}") as ours, np.load(f"other/{file}") as theirs:
            for name in (name for name in {*ours, *theirs} if not name.startswith("known/")):  # it has the test's pairs
                assert np.array_equal(ours[name], theirs[name]), (file, name)

    ours, theirs = lists_by_user("one"), lists_by_user("other")
    for user, count in log["user_id"][TEST_START : row + 1].value_counts().items():
        assert len(ours[user]) >= count and ours[user][:count] == theirs[user][:count]
    assert ours != theirs


def test_the_rest_of_its_basket_is_not_in_an_events_history():
    """Each basket holds one random item twice, so only a look into the basket could foresee its second line."""
    rng = np.random.default_rng(0)
    baskets = pd.DataFrame({"user_id": rng.integers(40, size=600), "item_id": rng.integers(300, size=600)})
    baskets["timestamp"] = visits.END + 3600 * np.arange(600)
    recbole_mm.prepare(baskets.loc[baskets.index.repeat(2)], "baskets")
    result = visits.train("run", "RecentlyTaken", "baskets", question="next_event", topk=[1, 10])
    assert result["test_result"]["recall@1"] < 0.1


def test_a_log_of_two_domains_is_tested_after_its_pilot():
    log = visits.log()
    recbole_mm.prepare(
        log.assign(domain=np.where(log["item_id"].map(cluster) % 2, "odd", "even")), "both", domains="odd,even"
    )
    sizes = visits.train("run", "RecentPop", "both")["data"]
    assert all(sizes[domain][split] > 0 for domain in ("source", "target") for split in ("train", "valid", "test"))


@pytest.mark.parametrize("model", ["MMBlend", "WhatFollows"])
def test_under_leave_one_out_the_tests_history_includes_the_validation_item(model):
    """One of three items follows each item. So without the validation item, one of nine would be the test's."""
    rng = np.random.default_rng(0)
    successors, steps = rng.integers(101, size=(101, 3)), [rng.integers(101, size=600)]
    for _ in range(6):
        steps.append(successors[steps[-1], rng.integers(3, size=600)])
    paths = np.array([path for path in np.transpose(steps) if len(set(path)) == len(path)])
    log = pd.DataFrame({"user_id": np.arange(paths.size) // len(steps), "item_id": paths.ravel()})
    recbole_mm.prepare(log, "paths", time_column="row", split="leave_one_out")
    assert visits.train("run", model, "paths", topk=[3, 10])["test_result"]["recall@3"] > 0.8

    shop = Recommender("run")
    fresh = {user: [paths[int(user), -2]] for user in shop.user_ids}
    served = shop.recommend(shop.user_ids, 10, history=fresh, exclude="train+valid")
    assert np.array_equal(np.load("run/test_ranks.npz")["items"], served.items + 1)


def test_recently_taken_lists_the_users_own_items_with_the_latest_first():
    visits.prepare()
    visits.train("run", "RecentlyTaken", holdout="none")
    shop, own = Recommender("run"), visits.log().query("user_id == 'u1'")["item_id"][::-1].unique().tolist()
    assert listed(shop.recommend("u1", len(own), exclude="none")) == own
    assert listed(shop.recommend("u1", 3, history=[own[5], own[3]], exclude="none")) == [own[3], own[5], own[0]]
    popular = [item for item in listed(shop.recommend("stranger", 5)) if item not in ("i1", "i2")]
    assert listed(shop.recommend(history=["i1", "i2", "i1"], k=5, exclude="none")) == ["i1", "i2", *popular[:3]]


def test_what_follows_lists_what_others_took_after_the_last_item():
    paths = [["a", "b"]] * 6 + [["a", "c"]] * 4 + [["d", "a"]] * 9 + [["x", "y"]] * 5
    rows = [(user, item) for user, path in enumerate(paths * 5) for item in path]
    log = pd.DataFrame(rows, columns=["user_id", "item_id"]).assign(timestamp=visits.START + np.arange(len(rows)))
    recbole_mm.prepare(log, "paths")
    visits.train("run", "WhatFollows", "paths", holdout="none", half_life=4.0, topk=[2], valid_metric="ndcg@2")
    lists = Recommender("run").recommend_new({"a": ["a"], "ax": ["a", "x"], "xa": ["x", "a"]}, 3).to_dict()
    assert lists["a"][:2] == ["b", "c"] and lists["ax"] == ["y", "b", "c"] and lists["xa"] == ["b", "c", "y"]
