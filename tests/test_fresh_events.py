"""A request's events count whatever their dates are, and no list depends on its length or on the unit of time."""

from pathlib import Path

import numpy as np
import pandas as pd
import planted
import pytest
import visits
from visits import as_history, listed

import recbole_mm
from recbole_mm import Recommender

BRIEF = {"holdout": "none", "epochs": 3, "second_stage": False}


def top_three_before_and_after(run, **fresh):
    """The best items of u1, and those once a file has such an event with each of them."""
    before = listed(recbole_mm.recommend(run, "u1", 3))
    pd.DataFrame({"user_id": "u1", "item_id": before, **fresh}).to_csv("fresh.csv", index=False)
    return set(before), set(listed(recbole_mm.recommend(run, "u1", 3, history=Path("fresh.csv"))))


def test_fresh_events_count_after_one_row_dated_2099():
    log = visits.log()
    log.loc[len(log)] = ["u9", "i9", "view", int(pd.Timestamp("2099-01-01").timestamp())]
    visits.prepare(log)
    visits.train("run", **BRIEF)
    before, after = top_three_before_and_after("run", event="view", timestamp=visits.END + 9000)
    assert len(after) == 3 and not before & after
    fresh = [{"item": "i2", "time": visits.END + 9000}] * 3
    assert (
        visits.cluster(listed(recbole_mm.recommend("run", "u1", history=fresh))[0]) == 2 != visits.cluster(min(before))
    )


def test_fresh_events_of_the_logs_last_day_count_and_stored_ones_count_once():
    log = visits.log()
    log["timestamp"] = pd.to_datetime(log["timestamp"], unit="s").dt.strftime("%Y-%m-%d")
    log.loc[len(log) - 1, "user_id"] = "u1"
    visits.prepare(log)
    visits.train("run", **BRIEF)
    before, after = top_three_before_and_after("run", event="view", timestamp=log["timestamp"].max())
    assert len(after) == 3 and not before & after

    shop, stored = Recommender("run"), as_history(log.query("user_id == 'u1'")[-5:])
    assert list(shop.recommend("u1", history=stored)) == list(shop.recommend("u1"))
    assert list(shop.recommend("u1", history=[*stored, stored[-1]])) != list(shop.recommend("u1"))


@pytest.mark.parametrize("kind", ["dislike", "return"])
def test_what_a_history_file_dislikes_is_left_out_and_draws_nothing_in(live_run, kind):
    before, after = top_three_before_and_after(live_run, event=kind, timestamp=visits.END + 9000)
    assert after == set(listed(recbole_mm.recommend(live_run, "u1", 6))) - before


def test_the_top_of_a_list_does_not_depend_on_k(live_run):
    """With the further items, there are more than the second stage has candidates."""
    more = visits.products([f"i{n}" for n in range(300, 700)]).set_index("item_id")["title"]
    shop = Recommender(live_run).with_items({"text": more.to_dict()})
    for history in (None, ["i1", "i2"]):
        short, *longer = (shop.recommend(shop.user_ids, k, history=history) for k in (10, 200, 1000))
        for lists in longer:
            assert np.array_equal(lists.items[:, :10], short.items)
            assert np.array_equal(lists.scores[:, :10], short.scores)
        assert np.array_equal(longer[1].items[:, :200], longer[0].items)


@pytest.mark.parametrize(("model", "least"), [("RecentPop", 0), ("MMBlend", 0.5)])
def test_a_log_of_visits_that_never_return_is_judged_on_each_next_event(model, least):
    log = visits.log()
    log["user_id"] = "s" + (log["user_id"] != log["user_id"].shift()).cumsum().astype(str)
    visits.prepare(log)
    result = visits.train("run", model)
    assert result["test_result"] == result["test_groups"]["next_event"]
    assert result["test_result"]["ndcg@10"] > least
    has_earlier_event = log["user_id"].duplicated()
    assert len(np.load("run/test_ranks.npz")["users"]) == has_earlier_event[3600:].sum()
    assert len(recbole_mm.recommend("run", history=["i1", "i5"])) == 10


def test_users_with_over_200_items_make_links(build, tmp_path):
    planted.atomic(tmp_path, n_users=12, n_items=1200, per_user=280, widths={})
    model = build("MMBlend", data_path=str(tmp_path), embedding_size=4)[2]
    assert model.interactions.row_sums()[1:].min() > 200
    assert model.links().weights.any(1).float().mean() > 0.8


@pytest.mark.parametrize(("start", "step", "has_hours"), [(visits.START, 1, True), (0, 1, False), (0, 1e-3, False)])
def test_together_knows_hours_only_where_the_times_are_dates(start, step, has_hours):
    """All users take a, then b ten ticks later, and c much later. By users alone, b and c go with a alike."""
    rows = [
        (user, item, 36_000 * user + ticks)
        for user in range(30)
        for item, ticks in zip("abc", (0, 10, 9000), strict=True)
    ]
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    recbole_mm.prepare(log.assign(timestamp=start + step * log["timestamp"]), "abc")
    visits.train("run", "RecentPop", "abc", holdout="none", epochs=1, topk=[2], valid_metric="ndcg@2")
    scores = {item: score for _, _, item, score in recbole_mm.recommend("run", together_with="a")}
    assert scores["b"] > 1.2 * scores["c"] if has_hours else scores["b"] == scores["c"]
