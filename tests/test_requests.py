"""What a shop asks of a run: filters, caps, candidates, reasons, fresh events, and its own files."""

import io
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import planted
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recbole_mm
from recbole_mm import Recommender, UserError
from recbole_mm.bundle import index
from recbole_mm.cli import main
from recbole_mm.server.schema import UserRequest
from recbole_mm.serving.catalogue import Column

PRODUCTS = planted.products().set_index("sku")


@pytest.fixture(params=["MMBlend", "FREEDOM"])
def shop(request, shop_runs):
    return Recommender(shop_runs[request.param])


def items(lists):
    return [row[2] for row in lists]


@pytest.mark.parametrize(
    ("text", "mapping", "query"),
    [
        ("category=KITCHEN", {"category": "kitchen"}, "category == 'Kitchen'"),
        ("category=Kitchen,Toys", {"category": ["Kitchen", "Toys"]}, "category in ('Kitchen', 'Toys')"),
        ("category=Bath, bed", {"category": "Bath, bed"}, "category == 'Bath, bed'"),
        ("category!=Toys", {"category": {"not": "Toys"}}, "category != 'Toys'"),
        (["price>=10", "price<20.5"], {"price": {"min": 10, "below": 20.5}}, "10 <= price < 20.5"),
        (["stock>0", "Price<=30"], {"stock": {"above": 0}, "price": {"max": "30"}}, "stock > 0 and price <= 30"),
        ("stock=2", {"stock": 2.0}, "stock == 2"),
        ("stock=", {"stock": None}, "stock.isna()"),
        ("title~Size3", {"title": {"has": "size3"}}, "title.str.contains('size3')"),
    ],
)
def test_where_keeps_exactly_the_items_that_meet_it(shop, text, mapping, query):
    wanted = set(PRODUCTS.query(query).index)
    expected = [item for item in items(shop.recommend("u1", 1000)) if item in wanted]
    assert expected and items(shop.recommend("u1", 1000, where=text)) == expected
    assert items(shop.recommend("u1", 1000, where=mapping)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "categry=Toys"}, "Did you mean 'category'"),
        ({"where": "Toys"}, "category=Kitchen"),
        ({"where": "price<cheap"}, "price holds numbers"),
        ({"where": "category>3"}, "category holds text"),
        ({"where": {"price": {"near": 3}}}, "'near'"),
        ({"cap": {"category": 0}}, "at least 1"),
        ({"with_": "colour"}, "with: the items have no column 'colour'"),
        ({"block": ["ghost"], "unknown": "error"}, "block: the run has no item 'ghost'"),
    ],
)
def test_a_bad_option_is_named(shop_runs, options, message):
    with pytest.raises(UserError, match=message):
        Recommender(shop_runs["MMBlend"]).recommend("u1", **options)


def test_a_cap_keeps_the_best_of_each_value(shop):
    for user, capped in shop.recommend(["u1", "u2", "stranger"], 20, cap={"category": 2}).to_dict().items():
        seen, expected = Counter(), []
        for item in items(shop.recommend(user, 1000)):
            seen[PRODUCTS["category"][item]] += 1
            expected += [item] * (seen[PRODUCTS["category"][item]] <= 2)
        assert capped == expected and len(capped) == 8


@given(st.lists(st.tuples(st.sampled_from(["a", "A", "b", "c", None]), st.booleans()), min_size=1), st.integers(1, 3))
def test_within_cap_agrees_with_counting(places, cap):
    cells, kept = map(list, zip(*places, strict=True))
    earlier = [[str(cell).lower() for cell, stays in places[:n] if stays] for n in range(len(places))]
    expected = [
        stays and (cell is None or earlier[n].count(cell.lower()) < cap) for n, (cell, stays) in enumerate(places)
    ]
    assert Column("x", cells).within_cap(np.arange(len(cells))[None], np.array([kept]), cap)[0].tolist() == expected


def test_candidates_are_all_ranked(shop):
    ranking = items(shop.recommend("u1", 1000, exclude="none"))
    own = sorted(set(ranking) - set(items(shop.recommend("u1", 1000))))[:2]
    chosen = {*own, *ranking[::7]}
    lists = shop.recommend("u1", candidates=["ghost", *sorted(chosen)], with_=["title", "basis"])
    assert items(lists) == [*(item for item in ranking if item in chosen), "ghost"]
    assert list(lists)[-1][4:] == (None, "user") and (np.diff(lists.scores[0]) <= 0).all()
    assert items(shop.recommend("u1", candidates=["ghost", "other"])) == ["ghost", "other"]
    assert items(shop.recommend("u1", candidates=["ghost", "other"], block="ghost")) == ["other"]
    assert items(shop.recommend("u1", candidates=[])) == []


def test_each_answer_says_what_it_rests_on(shop):
    lists = shop.recommend(["u1", "ann", "bo", "cy"], history={"ann": ["i1", "x"], "cy": ["x"]}, block=["y"])
    assert (lists.basis, lists.skipped) == (["user", "history", "popular", "popular"], ["x", "y"])
    found = lists.to_dict()
    assert found["u1"] == items(shop.recommend("u1")) and found["ann"] == items(shop.recommend_new("i1"))
    assert found["bo"] == found["cy"] == items(shop.recommend("stranger")) == items(shop.recommend(history=[]))
    assert len(shop.recommend([])) == len(shop.similar([])) == len(shop.similar("x")) == len(shop.together("x")) == 0


def test_fresh_events_add_to_what_the_run_knows(shop):
    fresh = [f"i{n}" for n in range(2, 60, 4)]
    before, after = (items(shop.recommend("u1", 1000, history=history)) for history in ([], fresh))
    assert set(before) - set(after) == set(fresh)
    others = [f"i{n}" for n in range(62, 90, 4)]
    assert np.mean([after.index(item) for item in others]) < np.mean([before.index(item) for item in others]) - 15
    assert any(int(item[1:]) % 4 == 1 for item in after[:20])


def test_a_reason_names_the_history_item_of_the_same_cluster(shop):
    frame = shop.recommend(history=["i1", "i2"], k=8, exclude="none", with_="reason").to_pandas().set_index("item_id")
    assert {*frame["reason"][frame.index.isin(["i1", "i2"])]} <= {"taken before"}
    explained = frame["reason"][frame["reason"].str.startswith("because")]
    assert len(explained) >= 5
    assert all(reason.startswith(f"because of i{int(item[1:]) % 4}") for item, reason in explained.items())
    assert {row[-1] for row in shop.recommend("stranger", with_="reason")} == {"popular", "trending"}
    titled = shop.recommend(history="i1", k=1, with_=["price", "title", "reason"])
    assert next(iter(titled))[-1] == f"because of {PRODUCTS['title']['i1']}"


def test_together_is_the_cosine_over_users_and_their_hours(shop_runs):
    """In this log each event has an hour to itself."""
    shop = Recommender(shop_runs["FREEDOM"])
    train = shop.excluded("train")
    taken = np.zeros((len(shop.user_ids), len(shop.item_ids)))
    taken[train.owners, train.items] = 1
    taken = np.vstack([taken, np.eye(len(shop.item_ids))[shop.numbering.items(planted.log()["item_id"])]])
    meetings = taken.T @ (taken / np.sqrt(taken.sum(1, keepdims=True)))
    cosines = meetings[5] / np.sqrt((meetings.diagonal() + 0.5) * (meetings[5, 5] + 0.5))
    expected = {shop.item_ids[n]: cosines[n] for n in np.flatnonzero(cosines) if n != 5}
    assert {row[2]: row[3] for row in shop.together(shop.item_ids[5], 1000)} == pytest.approx(expected, abs=1e-6)


def test_further_columns_reach_every_format_and_stay_text(shop_runs, capsys):
    run = shop_runs["MMBlend"]
    Path("odd.csv").write_text("sku,title,stock\ni1,=1+1,7\n")
    lists = recbole_mm.recommend(
        run, "u1", candidates=["i1", "i9"], with_=["title", "stock", "price"], new_items="odd.csv"
    )
    frame = lists.to_pandas().set_index("item_id")
    assert frame.loc["i1", ["title", "stock", "price"]].tolist() == ["=1+1", 7, PRODUCTS["price"]["i1"]]
    for name, read in (("a.parquet", pd.read_parquet), ("a.jsonl", lambda path: pd.read_json(path, lines=True))):
        lists.write(name)
        pd.testing.assert_frame_equal(read(name).set_index("item_id"), frame, check_dtype=False)
    lists.write("a.csv")
    assert "'=1+1" in set(pd.read_csv("a.csv")["title"])
    lists.print(text := io.StringIO())
    assert text.getvalue().split("\n")[0].split() == lists.columns


def test_serving_reads_the_export_that_prepare_read(shop_runs, capsys):
    run, log = shop_runs["MMBlend"], planted.orders()
    own = log[log["Customer"] == "u1"]
    returned = own[:1].assign(Product="i2", Quantity=-1)
    pd.concat([own, returned, own[:1].assign(Customer=None)]).to_csv("orders.csv", sep=";", index=False)
    lists = recbole_mm.recommend(run, history=Path("orders.csv"), k=1000)
    assert list(lists) == list(Recommender(run).recommend_new({"u1": own["Product"].tolist()}, 1000, block="i2"))
    assert list(recbole_mm.recommend(run, "u1", history=Path("orders.csv"))) == list(recbole_mm.recommend(run, "u1"))


def test_a_file_of_returns_alone_adds_nothing(shop_runs):
    planted.orders()[:1].assign(Customer="u1", Quantity=-1).to_csv("orders.csv", index=False)
    run = shop_runs["MMBlend"]
    assert list(recbole_mm.recommend(run, "u1", history=Path("orders.csv"))) == list(recbole_mm.recommend(run, "u1"))


def test_an_untidy_export_is_served_as_it_was_prepared(monkeypatch, tmp_path):
    log = planted.orders().assign(Invoice=np.arange(3000) // 3, Note="café")
    log.loc[::7, "Customer"] = None
    log.to_csv("orders.csv", index=False, encoding="cp1252")
    columns = {"parent": [str(123456789012345600 + n // 2) for n in range(100)], "Meta: size": ["42", "XL"] * 50}
    planted.products().assign(**columns, **{"Meta: photo": b"\xff\xd8"}).to_parquet("products.parquet")
    flags = {"user_column": "Customer", "item_column": "Product", "item_key": "sku", "order_column": "Invoice"}
    recbole_mm.prepare("orders.csv", "shop", items="products.parquet", encoding="cp1252", text_encoder="tfidf", **flags)
    recbole_mm.run("MMBlend", "shop", config_dict={"epochs": 1, "second_stage": False}, output_dir="run")
    run = Recommender("run")
    assert {row[0] for row in run.recommend(k=1)} == set(log["Customer"].dropna()) & set(run.user_ids)
    assert set(items(run.recommend("u1", exclude="none", where={"parent": "123456789012345602"}))) == {"i4", "i5"}
    sizes = items(run.recommend("u1", where=UserRequest(where={"Meta: size": 42}).where))
    assert len(sizes) == 10 and all(int(item[1:]) % 2 == 0 for item in sizes)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert main(["recommend", "--run=run", "--history_file=orders.csv", "--k=1", "--output=~/lists.csv"]) == 0
    assert set(pd.read_csv(tmp_path / "home/lists.csv")["user_id"]) == set(log["Customer"].dropna())


def test_items_that_a_newer_run_has_learnt_are_no_fault(shop_runs):
    run = Recommender(shop_runs["FREEDOM"])
    assert list(run.with_items({"text": {"i3": "colour1"}}).recommend("u1")) == list(run.recommend("u1"))


def test_a_row_of_the_catalogue_becomes_a_new_item(shop_runs, capsys):
    Path("more.csv").write_text(
        "sku;title;category;price\nn1;colour1 shape1;Toys;3,5\nn2;colour2 shape2;Toys;4\nn3;;;5\n"
    )
    flags = [
        f"--run={shop_runs['FREEDOM']}",
        "--new_items=more.csv",
        "--users=u1,u2",
        "--allow=n1,n2,n3",
        "--format=jsonl",
    ]
    assert main(["recommend", *flags, "--with=price"]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(row["item_id"], row["price"]) for row in rows] == [("n1", 3.5), ("n2", 4), ("n2", 4), ("n1", 3.5)]


def test_a_dataset_of_recbole_gives_its_item_columns():
    run = recbole_mm.run("RecentPop", "ml-100k")["output_dir"]
    assert next(iter(recbole_mm.recommend(run, "stranger", 1, with_=["movie_title"])))[-1] == "Star Wars"
    with pytest.raises(UserError, match="no vectors by which"):
        recbole_mm.recommend(run, similar_to="50")


@pytest.mark.parametrize("second_stage", [False, True])
def test_a_single_request_on_a_large_catalogue_goes_through_an_index(tmp_path, monkeypatch, second_stage):
    monkeypatch.setattr(index, "MIN_ITEMS", 1000)
    pairs = planted.pairs(600, 2400, 40, np.random.default_rng(0), clusters=20)
    planted.write_rows(tmp_path / "d/d.inter", ["user_id:token", "item_id:token"], pairs)
    settings = {"data_path": str(tmp_path), "epochs": 8, "embedding_size": 32, "second_stage": second_stage}
    shop = Recommender(recbole_mm.run("MMBlend", "d", config_dict=settings)["output_dir"])
    first, person = shop.stages.first, shop.stages.people(np.array([1]))
    assert first.index.recall >= 0.95
    assert 0.02 < np.isclose(first.scores(person, exact_for=np.array([0])), first.scores(person)).mean() < 0.5

    exact = shop.recommend(shop.user_ids[:40]).to_dict()
    assert np.mean([len({*items(shop.recommend(user))} & {*best}) for user, best in exact.items()]) >= 9.5
    few = shop.item_ids[::50]
    assert items(shop.recommend("1", allow=few)) == shop.recommend(["1", "2"], allow=few).to_dict()["1"]


def test_many_ids_get_the_numbers_that_few_get(shop_runs):
    shop, ids = Recommender(shop_runs["FREEDOM"]), [*(f"i{n}" for n in range(300)), 7, "7"]
    shop.numbering.items(ids)
    shop = shop.with_items(neighbours={str(n): "i1" for n in range(500)})
    ids += [*range(600), *map(str, range(600))]
    places = {item: number for number, item in enumerate(shop.item_ids)}
    assert shop.numbering.items(ids).tolist() == [places.get(str(item), -1) for item in ids]


def test_a_table_updates_known_items_even_if_its_new_ones_cannot_be_placed(shop_runs, caplog):
    Path("stock.csv").write_text("sku,stock\ni1,99\nnew,5\n")
    assert items(recbole_mm.recommend(shop_runs["MMBlend"], "stranger", where="stock>3", new_items="stock.csv")) == [
        "i1"
    ]
    assert "no trained neighbour: 'new'" in caplog.text
