"""No item that a filter forbids is returned, however the catalogue, a feed or the request is spelt."""

from pathlib import Path

import numpy as np
import pandas as pd
import planted
import pytest

import recbole_mm
from recbole_mm import Recommender, UserError
from recbole_mm.io.atomic import Dialect
from recbole_mm.preparation.formats.opener import Opener
from recbole_mm.preparation.importers.catalogue import read_catalogue
from recbole_mm.serving.catalogue import Catalogue

PRODUCTS = planted.products()


@pytest.fixture(scope="module")
def shop(shop_runs):
    return Recommender(shop_runs["MMBlend"])


def offered(run, **options):
    return {row[2] for row in run.recommend("u1", 1000, exclude="none", **options)}


def fed(run, *tables):
    paths = [Path(f"feed{number}.csv") for number in range(len(tables))]
    for path, table in zip(paths, tables, strict=True):
        table.to_csv(path, index=False)
    return run.with_item_files(paths)


def catalogue_of(name, cells):
    """As `prepare` reads it, and a run then opens it."""
    ids = [f"i{number}" for number in range(len(cells))]
    pd.DataFrame({"sku": ids, name: cells}).to_csv("items.csv", index=False)
    table = Opener.as_prepared({}, Dialect().encoding).open(Path("items.csv"), lambda header: "sku" in header, "")
    return Catalogue.of(
        read_catalogue(table, "sku", (), pd.Index(["", *ids]), print).drop_columns("item_id").to_pydict()
    )


def passing(catalogue, where):
    return np.flatnonzero(np.logical_and.reduce(catalogue.passing(where))).tolist()


@pytest.mark.parametrize("header", ["stock", "Stock", " STOCK "])
def test_a_feed_replaces_the_stock_however_its_header_is_spelt(shop, header):
    assert offered(fed(shop, pd.DataFrame({"sku": PRODUCTS["sku"], header: 0})), where="stock>0") == set()


@pytest.mark.parametrize("n_listed", [1, 99])
@pytest.mark.parametrize("where", ["stock>0", "stock!=0", "category!=Books"])
def test_a_product_that_the_feed_no_longer_lists_meets_no_condition(shop, where, n_listed, caplog):
    feed = PRODUCTS.assign(stock=5).drop(index=10)[:n_listed]
    assert "i10" in offered(shop, where=where)
    assert offered(fed(shop, feed), where=where) == set(feed["sku"])
    assert f"does not list {100 - n_listed} of the 100 items" in caplog.text


def test_an_unlisted_product_shows_its_title_and_no_old_stock(shop):
    (row,) = fed(shop, PRODUCTS.drop(index=10)).recommend("u1", candidates="i10", with_=["title", "stock"])
    assert row[4:] == (PRODUCTS["title"][10], None)


def test_a_feed_leaves_alone_the_columns_that_it_lacks(shop):
    run = fed(shop, PRODUCTS[["sku", "stock"]][:3])
    assert offered(run, where="price<20") == offered(shop, where="price<20")


def test_a_table_of_new_products_changes_nothing_for_the_rest(shop):
    run = fed(shop, PRODUCTS[1:3].assign(sku=["n1", "n2"]))
    assert offered(run, where="stock>0") == offered(shop, where="stock>0") | {"n1", "n2"}
    assert next(iter(run.recommend("u1", candidates="i10", with_=["title", "stock"])))[4:] == (PRODUCTS["title"][10], 1)


def test_a_table_of_changes_may_follow_the_whole_feed(shop):
    run = fed(shop, PRODUCTS, pd.DataFrame({"sku": ["i1"], "Stock": [0]}))
    assert offered(run, where="stock>0") == offered(shop, where="stock>0") - {"i1"}


def test_a_feed_with_one_word_among_its_prices_has_numbers(shop):
    feed = PRODUCTS.assign(price=["on request", *PRODUCTS["price"][1:]])
    run = fed(shop, feed)
    assert offered(run, where="price<1.5") == {"i1", "i2"}
    assert offered(run, where="price=On request") == {"i0"}
    assert next(iter(run.recommend("u1", candidates="i1", with_="price")))[-1] == 0.75


@pytest.mark.parametrize("cells", [["1.5", "20", "on request", "n/a"], ["1,5", "20,00", "on request", ""]])
def test_one_word_does_not_turn_prices_into_text(cells):
    catalogue = catalogue_of("price", cells)
    assert catalogue.columns["price"].cells == [1.5, 20, "on request", None]
    assert passing(catalogue, "price<=20") == [0, 1]
    assert passing(catalogue, "price!=20.0") == [0, 2, 3]


def test_codes_that_are_equal_as_numbers_stay_apart_and_prices_do_not():
    assert passing(catalogue_of("code", ["1.10", "1.1"]), "code=1.10") == [0]
    assert passing(catalogue_of("code", ["007", "7"]), "code!=7") == [0]
    assert passing(catalogue_of("price", ["1.10", "1.1", "02"]), "price!=1.1") == [2]


def test_a_feed_keeps_the_spelling_of_codes(shop):
    coded = shop.with_items(rows={"i1": {"code": "1.10"}, "i2": {"code": "1.1"}, "i3": {"code": "1.10"}})
    assert offered(fed(coded, pd.DataFrame({"sku": ["i2"], "code": ["1.10"]})), where="code=1.1") == set()


def test_a_number_contains_only_the_digits_that_it_shows():
    assert passing(catalogue_of("stock", ["5", "10", "2.5"]), "stock~0") == [1]


def test_a_comma_that_may_be_part_of_a_number_is_refused():
    prices, counts = catalogue_of("price", ["1.5", "1", "5"]), catalogue_of("stock", ["1", "5", "1200"])
    for catalogue, where in ((prices, "price!=1,5"), (prices, "price=1,5"), (counts, "stock!=1,200")):
        with pytest.raises(UserError, match="one number or two"):
            catalogue.passing(where)
    assert passing(prices, "price=1, 5") == [1, 2] and passing(counts, "stock=1,5") == [0, 1]


@pytest.mark.parametrize(
    "where",
    [
        "kind!=Bath, bed,Café",
        "kind!='Bath, bed',\"café\"",
        {"Kind": {"not": frozenset(["bath, bed ", "Cafe\N{COMBINING ACUTE ACCENT}"])}},
        {"kind": {"not": np.array(["Bath, bed", "Café"])}},
    ],
)
def test_a_forbidden_value_is_found_in_any_spelling(where):
    assert passing(catalogue_of("kind", ["Bath, bed", "Café", "Toys"]), where) == [2]


@pytest.mark.parametrize(
    "where", ["category!==Toys", {"price": {}}, {"price": {"not": float("nan")}}, {"title": {"has": None}}]
)
def test_a_condition_that_would_let_everything_pass_is_refused(shop, where):
    with pytest.raises(UserError, match="where: "):
        offered(shop, where=where)


def test_an_unknown_candidate_passes_no_filter(shop):
    candidates = ["ghost", "i1"]
    assert offered(shop, candidates=candidates, allow=["i1"]) == {"i1"}
    assert offered(shop, candidates=candidates, allow=["ghost"]) == {"ghost"}
    assert offered(shop, candidates=candidates, allow=[]) == set()
    assert offered(shop, candidates=candidates, block=iter(["ghost"])) == {"i1"}
    lists = shop.recommend("u1", candidates=candidates, where="stock!=0")
    assert lists.to_dict() == {"u1": ["i1"]} and lists.skipped == ["ghost"]


@pytest.mark.parametrize("query", ["together_with", "similar_to"])
def test_candidates_of_an_item_are_all_ranked(shop, shop_runs, query):
    candidates = [*shop.item_ids, "ghost"]
    lists = recbole_mm.recommend(shop_runs["MMBlend"], candidates=candidates, **{query: "i0"})
    ranked = lists.to_dict()["i0"]
    scored = recbole_mm.recommend(shop_runs["MMBlend"], k=1000, **{query: "i0"}).to_dict()["i0"]
    assert sorted(ranked) == sorted(candidates) and ranked[: len(scored)] == scored
    assert (np.diff(lists.scores[0]) <= 0).all()
