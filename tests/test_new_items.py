"""Items that have not sold reach the people who want them, and lists have reasons and options that are true."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import visits
from visits import NEW, STALE, as_history, cluster, listed

import recbole_mm
from recbole_mm import Recommender, UserError
from recbole_mm.reranking.scorer import Scorer

USERS = [f"u{n}" for n in range(visits.N_USERS)]


@pytest.fixture(scope="module")
def shop(live_run):
    return Recommender(live_run)


def assert_reach_their_clusters(lists, new):
    rows = lists.to_pandas().query("item_id in @new")
    assert set(rows["item_id"]) == set(new)
    assert (rows["item_id"].map(cluster) == rows["user_id"].map(cluster)).mean() > 0.8
    assert rows["user_id"].nunique() > len(USERS) / 4


def test_unsold_items_of_the_catalogue_reach_the_users_of_their_kind(shop):
    assert_reach_their_clusters(shop.recommend(), NEW)
    assert {row[-1] for row in shop.recommend("stranger", allow=NEW, with_="reason")} == {"new"}


def test_items_that_come_after_training_reach_them_too(live_run):
    later = [f"i{n}" for n in range(300, 304)]
    visits.products(later).to_csv("more.csv", index=False)
    assert_reach_their_clusters(recbole_mm.recommend(live_run, new_items="more.csv"), later)


def test_items_that_were_listed_long_ago_and_never_sold_reach_nobody(shop):
    assert set(STALE) <= set(shop.item_ids)
    for lists in (shop.recommend(k=20), shop.recommend(USERS, 20, history="i1"), shop.recommend(new_places=5)):
        assert not set(listed(lists)) & set(STALE)


@pytest.mark.parametrize("has_second_stage", [False, True])
def test_nor_do_they_where_the_first_stages_order_stays(live_run, has_second_stage):
    shop = Recommender(live_run)
    second = shop.stages.second
    neutral = {question: Scorer.neutral(scorer.sources) for question, scorer in second.scorers.items()}
    stages = replace(shop.stages, second=replace(second, scorers=neutral) if has_second_stage else None)
    shop.bundle = replace(shop.bundle, stages=stages)
    assert set(listed(shop.recommend(k=20))) & {*NEW, *STALE} == set(NEW)
    assert set(listed(shop.recommend("u1", candidates=STALE))) == set(STALE)


def test_many_dead_items_without_a_date_do_not_flood_the_lists():
    sold = [f"i{n}" for n in range(visits.N_SOLD)]
    figures = []
    for name, n_dead in (("tidy", 0), ("full", 1600)):
        visits.prepare(name=name, items=visits.products([*sold, *(f"i{1000 + n}" for n in range(n_dead))]))
        figures.append(visits.train(name, name=name, question="next_event")["test_result"]["ndcg@10"])
    assert len(Recommender("full").item_ids) == visits.N_SOLD + 1600
    assert figures[1] > 0.95 * figures[0]
    assert np.mean([int(item[1:]) >= 1000 for item in listed(Recommender("full").recommend(exclude="none"))]) < 0.1


def test_together_answers_for_an_unsold_item_through_its_nearest(shop):
    for item, others in shop.together(NEW[:4], 5).to_dict().items():
        assert [cluster(other) for other in others] == [cluster(item)] * 5


def test_without_the_item_that_a_reason_names_the_recommendation_falls(shop):
    history = pd.DataFrame({"item_id": ["i21", "i3", "i40", "i10"], "event": "view"})
    history["timestamp"] = visits.END + visits.HOUR * np.arange(4)
    n_named = 0
    for _, rank, item, _, reason in shop.recommend(history=as_history(history), k=20, with_="reason"):
        for named in reason.removeprefix("because of ").split("; ") if reason.startswith("because") else ():
            shorter = as_history(history[history["item_id"] != named])
            without = listed(shop.recommend(history=shorter, k=1000, block=named))
            assert 1 + without.index(item) >= max(2 * rank, rank + 3), (item, named)
            n_named += 1
    assert n_named >= 5


def test_novelty_trades_popularity_for_other_items_that_fit(shop):
    popular = dict(zip(shop.item_ids, shop.stages.first.popular, strict=False))
    lists = [shop.recommend(k=5, exclude="none", block=NEW + STALE, novelty=n) for n in (0, 0.3, 1)]
    none, some, full = (np.mean([popular.get(item, 0) for item in listed(own)]) for own in lists)
    assert none > some > full
    assert np.mean([cluster(row[0]) == cluster(row[2]) for row in lists[1]]) > 0.6  # chance is 0.25
    assert listed(shop.recommend("u1", 5, novelty=0.5)) == listed(shop.recommend("u1", 150, novelty=0.5))[:5]


def test_new_places_are_kept_for_the_users_best_unsold_items(shop):
    unsold = set(shop.item_ids[shop.stages.first.n_sold :]) - set(STALE)
    usual, found = listed(shop.recommend("u1", 1000)), listed(shop.recommend("u1", new_places=3))
    assert len(unsold & set(usual[:6])) < 3
    assert [item for item in found[:6] if item in unsold] == [item for item in usual if item in unsold][:3]
    sold = [item for item in found if item not in unsold]
    assert sold == [item for item in usual if item not in unsold][: len(sold)]
    assert not unsold & set(listed(shop.recommend("u1", new_places=3, block=unsold)))


@pytest.mark.parametrize("options", [{"novelty": 2}, {"novelty": "high"}, {"new_places": -1}, {"new_places": 0.5}])
def test_a_bad_novelty_or_number_of_places_is_named(shop, options):
    with pytest.raises(UserError, match=f"{next(iter(options))}: give"):
        shop.recommend("u1", **options)


@pytest.mark.parametrize(("method", "combine"), [("similar", np.mean), ("together", np.sum)])
def test_a_cart_gets_one_list_from_all_its_items(shop, method, combine):
    ask, cart = getattr(shop, method), ["i1", "i2"]
    alone = ask(cart, 1000).to_pandas().pivot(index="item_id", columns="query_item_id", values="score")
    expected = combine(alone.drop(cart, errors="ignore").fillna(0), axis=1).nlargest(20)
    found = ask(cart, 20, cart=True)
    assert {row[0] for row in found} == {"i1,i2"}
    assert {row[2]: row[3] for row in found} == pytest.approx(expected.to_dict(), abs=1e-5)


@pytest.mark.parametrize("method", ["similar", "together"])
def test_for_a_user_such_lists_lean_to_their_taste_and_leave_out_their_own(shop, method):
    ask, log, gains = getattr(shop, method), visits.log(), []
    for user in (user for user in USERS if cluster(user) in (1, 2)):
        own = set(log["item_id"][log["user_id"] == user])
        personal, plain = (listed(ask(["i1", "i2"], cart=True, **how)) for how in ({"user": user}, {"block": own}))
        assert not own & set(personal)
        gains.append(
            sum(cluster(a) == cluster(user) for a in personal) - sum(cluster(b) == cluster(user) for b in plain)
        )
    assert np.mean(gains) > 1
