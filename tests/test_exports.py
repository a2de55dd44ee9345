"""Exports as shops' systems write them give the right dataset, or an error whose advice leads to it."""

import json
import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_mm
from recbole_mm import UserError
from recbole_mm.datasets.catalogue import read_recipe
from recbole_mm.io.atomic import Dialect
from recbole_mm.preparation.history import read_events
from recbole_mm.preparation.new_items import is_item_table, read_item_table

CASES = Path(__file__).with_name("cases")
SHOP = Path("dataset/shop")


def case(name):
    shutil.copytree(CASES / name, ".", dirs_exist_ok=True)


def prepare(rows, **options):
    return recbole_mm.prepare(rows, "shop", overwrite=True, **options)


def refusal(rows, **options):
    with pytest.raises(UserError) as caught:
        prepare(rows, **options)
    return str(caught.value)


def advised(message):
    """The first flag with a value that a message proposes, as an option."""
    name, value = re.search(r"--(\w+)=('[^']*'|\S*[^\s,.])", message).groups()
    return {name: shlex.split(value)[0]}


def events():
    return pd.read_parquet(SHOP / "shop.events.parquet")


def sizes():
    return events()["user_id"].nunique(), events()["item_id"].nunique(), len(events())


def positives():
    return (events()["weight"] > 0).sum()


def texts():
    return dict(line.split("\t") for line in (SHOP / "shop.item").read_text().splitlines()[1:])


def history(path):
    return read_events(Path(path), read_recipe(SHOP), Dialect())


def log(rows=600, **columns):
    """Events of 30 users on 40 items, an hour apart. Each of the `columns` is a pattern that repeats."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "user_id": [f"u{number}" for number in random.integers(0, 30, rows)],
            "item_id": [f"i{number}" for number in random.integers(0, 40, rows)],
            "timestamp": 1_704_067_200 + 3600 * np.arange(rows),
            **{name: np.resize(np.array(pattern, object), rows) for name, pattern in columns.items()},
        }
    )


def dated():
    rows = log()
    return rows.assign(order_date=pd.to_datetime(rows.pop("timestamp"), unit="s").astype(str))


# Times


@pytest.mark.parametrize("cell", ["NULL", "0000-00-00 00:00:00", "9999-12-31 00:00:00", "soon", ""])
@pytest.mark.parametrize("row", [0, 50, 500])
def test_one_bad_date_is_refused_with_its_line(cell, row):
    rows = dated()
    rows.loc[row, "order_date"] = cell
    rows.to_csv("orders.csv", index=False)
    assert f"line {row + 2}: order_date" in refusal("orders.csv")


def test_dates_that_cannot_be_read_do_not_give_a_random_split():
    rows = dated().assign(order_date=lambda rows: pd.to_datetime(rows["order_date"]).dt.strftime("%Y年%m月%d日"))
    assert "--time_format" in refusal(rows)
    assert prepare(rows, time_format="%Y年%m月%d日").split == "global_time"


def test_serial_dates_of_a_spreadsheet_are_dates():
    prepare(dated().assign(order_date=45292 + np.arange(600) / 24))
    assert events()["timestamp"].equals(log()["timestamp"].astype(float))


@pytest.mark.parametrize("factors", [[1, 1, 1, 1000], [1000, 1], [1000, 1000, 10**6, 1]])
def test_times_in_several_units_become_seconds(factors):
    prepare(log().assign(timestamp=lambda rows: rows["timestamp"] * np.resize(factors, 600)))
    assert events()["timestamp"].equals(log()["timestamp"].astype(float))


@pytest.mark.parametrize("other", [0, 20240131])
def test_timestamps_beside_other_numbers_are_refused(other):
    rows = log()
    rows.loc[100:150, "timestamp"] = other
    assert "row 101: timestamp holds timestamps, but not in 51 rows" in refusal(rows)


def test_a_counter_that_passes_through_the_size_of_timestamps_stays_as_it_is():
    for step in (10**6, 10**7):
        prepare(log().assign(timestamp=np.arange(600) * step))
        assert events()["timestamp"].tolist() == list(range(0, 600 * step, step))


def test_month_and_year_need_a_format():
    case("month_dot_year")
    assert "--time_format such as %m.%Y" in refusal("orders.csv", split="user_time")
    prepare("orders.csv", split="user_time", time_format="%m.%Y")
    assert events().query("part == 2")["item_id"].tolist() == ["c"]


@pytest.mark.parametrize("dates", ["112023 122023 012024", "2023.9 2023.10 2023.11", "30.11 01.12 02.12"])
def test_other_dates_that_read_as_numbers_need_a_format(dates):
    assert "--time_format" in refusal(pd.DataFrame({"user": "u", "item": list("abc"), "date": dates.split()}))


def test_a_zone_name_after_an_offset_is_read():
    case("gorse_times")
    assert "from 2024-03-01 01:47:48 to 2024-03-30 08:17:27 UTC" in str(prepare("feedback.csv"))
    assert sizes() == (20, 24, 150)


def test_a_week_of_whole_days_is_split_five_one_one():
    prepare(log(700).assign(timestamp=np.repeat([f"2024-01-0{day}" for day in range(1, 8)], 100)))
    assert np.bincount(events()["part"]).tolist() == [500, 100, 100]
    assert "same time" in refusal(log().assign(timestamp="2024-01-01"))


def test_a_far_date_is_named_and_kept():
    rows = dated()
    assert "far from" not in str(prepare(rows))
    rows.loc[[7, 9], "order_date"] = ["2099-01-01 00:00:00", "1970-01-01 00:00:00"]
    assert "2099-01-01 00:00:00 (row 8), 1970-01-01 00:00:00 (row 10)" in str(prepare(rows))
    assert len(events()) == 600


@pytest.mark.parametrize("crawlers", [2, 5])
def test_late_crawlers_are_named_and_move_no_cut(crawlers):
    clean = prepare(log())
    late = log(250 * crawlers).assign(user_id=np.repeat([f"bot{number}" for number in range(crawlers)], 250))
    rows = pd.concat([log(), late.assign(timestamp=log()["timestamp"].max() - np.arange(len(late)))])
    summary = prepare(rows)
    assert "'bot0', 'bot1'" in str(summary) and summary.cuts == clean.cuts
    assert summary.domains["shop"].parts == clean.domains["shop"].parts
    assert events()["guest"].equals(events()["user_id"].str.startswith("bot"))
    assert prepare(rows, crawler_ids="none").cuts != clean.cuts


def test_the_order_of_the_rows_can_be_the_time():
    case("file_order")
    options = {"columns": "user,item", "split": "leave_one_out"}
    prepare("pairs.tsv", **options, **advised(str(prepare("pairs.tsv", **options).notes)))
    lasts = pd.read_csv("pairs.tsv", sep="\t", header=None, dtype=str).groupby(0)[1].last()
    assert dict(events().query("part == 2")[["user_id", "item_id"]].values) == lasts.to_dict()


# The fates of columns


def test_the_summary_names_every_column_and_escapes_them():
    shown = str(prepare(log(event=["view", "buy\x1b[31m"], **{"col\x1bour": ["red"]})))
    assert "\x1b" not in shown and "buy\\x1b[31m" in shown and "not used: col\\x1bour" in shown


@pytest.mark.parametrize("name", ["ga4.csv", "segment.csv"])
def test_a_fuller_user_id_is_asked_about(name):
    case("anonymous_ids")
    prepare(name, placeholder_items="none", **advised(refusal(name)))
    assert (sizes()[0], len(events())) == (20, 150)
    assert "rows without a user are skipped" in str(prepare(name, user_column="user_id"))


def test_rows_without_a_rating_are_kept():
    case("blank_ratings")
    prepare("diary.csv", item_column="Name")
    assert sizes() == (20, 24, 150) and positives() == 150 and events()["rating"].count() == 50


def test_only_rows_with_the_label_one_are_positives():
    case("label_zero")
    prepare("label.csv")
    assert (positives(), len(events())) == (33, 131)
    data = recbole_mm.run("BPR", "lab", config_file_list=["lab.yaml"], config_dict={"epochs": 1})["data"]
    assert data["train"] + data["valid"] + data["test"] == 80


def test_a_column_of_weights_is_used():
    case("row_weights")
    prepare("weights.csv")
    assert positives() == 98 and set(events()["weight"]) == {0, 1, 5, 40}


@pytest.mark.parametrize("name", ["weight", "label", "product_qty"])
def test_one_faulty_cell_does_not_hide_a_column(name):
    rows = log(**{name: [1, 0]})
    rows.loc[9, name] = "about 1"
    assert f"row 10: {name} needs a finite number" in refusal(rows)


def test_a_column_that_was_set_aside_is_not_asked_about():
    prepare(log(x_label=[0, 0, 1]), split="random")
    prepare(log(rating=[0, 1]), rating_column="none")
    assert positives() == 600


def test_the_weight_of_a_product_is_not_that_of_an_event():
    rows = log().assign(weight=lambda rows: rows["item_id"].str[1:].astype(int) % 3)
    assert "weight (it describes the item)" in str(prepare(rows)) and set(events()["weight"]) == {1}
    rows[:3].assign(weight=0).to_csv("fresh.csv")
    assert history("fresh.csv")["weight"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "columns",
    [
        {"clicked": ["true", "false", "false"], "position": [1, 2]},
        {"is_purchase": [1, 0, 0], "position": [1, 2]},
        {"z": [1, -1, -1]},
        {"play_count": [7, 0, 0]},
        {"Amount": ["$1,019.90", "($5.00)", "-1"]},
        {"rating": [1, 0, 0]},
        {"returned": ["no", "yes", "yes"]},
    ],
)
def test_a_column_that_may_say_no_is_asked_about(columns):
    prepare(log(**columns), **advised(refusal(log(**columns))))
    assert positives() == 200


@pytest.mark.parametrize(
    "columns",
    [
        {"qty_sold": [1, 2, -1]},
        {"status": ["wc-processing", "wc-on-hold", "wc-failed"]},
        {"event": ["buy"], "order_status": ["open", "closed", "canceled"]},
        {"is_refunded": [False, False, True]},
        {"cancelled_at": ["", "", "2024-03-01"]},
        {"qty_ordered": [2], "qty_refunded": [0, 1, 2]},
    ],
)
def test_a_column_that_plainly_says_no_is_used(columns):
    prepare(log(**columns))
    assert (events()["weight"] > 0).tolist() == [True, True, False] * 200


@pytest.mark.parametrize(
    "columns",
    [
        {"verified": [True, False], "discount_amount": [0, -5], "free_cancellation": [0, 1], "label": ["EMI", "Sony"]},
        {"customer_status": ["active", "cancelled"], "return_policy": ["returns accepted"], "stock_qty": [0, -1]},
        {"watch_time": [5, 0], "shipping_method": ["Click & Collect"], "score": [1, 2]},
    ],
)
def test_columns_that_only_look_as_if_they_mattered_change_nothing(columns):
    prepare(log(**columns))
    assert events()["weight"].tolist() == [1] * 600 and "kind" not in events()


def test_names_of_taxes_are_no_kinds():
    case("tax_as_event")
    assert list(prepare("orders.csv").kinds) == ["paid"] and sizes() == (20, 24, 150)


def test_negative_quantities_are_refunds_and_products_join_on_the_id_that_matches():
    case("woo_refunds")
    summary = prepare("lookup.csv", items="products.csv", text_encoder="tfidf")
    assert (positives(), len(events())) == (135, 150) and summary.domains["shop"].modalities["text"].items == 24
    assert advised(refusal("lookup.csv", items="products.csv", item_key="SKU")) == {"item_key": "ID"}
    assert read_item_table(Path("products.csv"), read_recipe(SHOP), Dialect()).key == "ID"


# What is an item


def test_the_key_of_a_line_is_no_item():
    case("magento_line_ids")
    assert re.search("--item_column: .*product_id", refusal("order_items.csv"))
    prepare("order_items.csv", item_column="product_id")
    assert sizes() == (20, 24, 150)


@pytest.mark.parametrize("keys", [[1, 2, 3, 1, 2, 1], [*range(590), *range(10)]])
def test_numbers_of_lines_are_no_items_beside_a_column_of_products(keys):
    assert "key of a line" in refusal(log().rename(columns={"item_id": "sku"}).assign(item_id=np.resize(keys, 600)))


def test_a_placeholder_is_no_item():
    case("anonymous_ids")
    assert "30 rows have '(not set)'" in str(prepare("ga4.csv", user_column="user_pseudo_id"))
    assert sizes()[1:] == (24, 120) and len(history("ga4.csv")) == 120


@pytest.mark.parametrize(("item", "left"), [("unknown", 500), ("null", 500), ("0", 500), ("gift", 600)])
def test_a_word_for_nothing_among_codes_is_no_item(item, left):
    rows = log()
    rows.loc[:99, "item_id"] = item
    prepare(rows)
    assert len(events()) == left


def test_events_that_refer_to_other_things_are_skipped():
    rows = log(event=["clickout item", "change of sort order", "search for item", "search for poi", "deals"])
    rows.loc[1::5, "item_id"], rows.loc[3::5, "item_id"] = "Sort by Price", "Pier 39"
    assert "240 events of the kinds change of sort order, search for poi" in str(prepare(rows))
    assert events()["item_id"].str.fullmatch(r"i\d+").all() and len(events()) == 360
    rows[:2].to_csv("fresh.csv")
    assert len(history("fresh.csv")) == 1
    prepare(rows, event_weights="search for poi=1")
    assert len(events()) == 480


def test_views_of_many_items_beside_purchases_of_few_are_kept():
    rows = log(event=["page_view"] * 59 + ["purchase"]).assign(item_id=[f"i{row % 290}" for row in range(600)])
    prepare(rows)
    assert len(events()) == 600


@pytest.mark.parametrize("status", ["pending", "paid"])
def test_lines_without_an_item_are_counted_and_skipped(status):
    case("shopify_empty_sku")
    Path("orders.csv").write_text(Path("orders.csv").read_text().replace("pending", status))
    assert "6 rows of orders.csv have no Lineitem sku" in str(prepare("orders.csv")) and len(events()) == 144


def test_impressions_with_their_labels_are_refused():
    case("mind_impressions")
    options = {"columns": "impression,user,time,history,item", "item_separator": " "}
    assert "ends in a label" in refusal("behaviors.tsv", **options)


# Nested records


def in_format(name, suffix):
    records = [json.loads(line) for line in Path(name).read_text().splitlines()]
    if suffix == ".parquet":
        pd.DataFrame(records).to_parquet("copy.parquet")
    else:
        Path("copy.json").write_text(json.dumps(records, indent=1 if suffix == "array" else None))
    return name if suffix == ".jsonl" else "copy.parquet" if suffix == ".parquet" else "copy.json"


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", "array"])
@pytest.mark.parametrize(
    ("folder", "name", "user", "item", "expected"),
    [
        ("nested_field", "tracks.jsonl", "anonymousId", "properties.product_id", (20, 24, 150)),
        ("nested_ga4", "events.json", "user_pseudo_id", "items.item_id", (18, 24, 80)),
        ("nested_otto", "sessions.jsonl", "session", "events.aid", (20, 24, 150)),
    ],
)
def test_a_dotted_path_reaches_into_records(folder, name, user, item, expected, suffix):
    case(folder)
    path = in_format(name, suffix)
    for separator in (None, ","):
        message = refusal(path, user_column=user, item_column=item.partition(".")[0], item_separator=separator)
        assert f"Name one of their fields: {item}" in message
    summary = prepare(path, user_column=user, item_column=item)
    assert sizes() == expected and summary.split == "global_time" and len(summary.kinds) > 2
    found = history(path).sort_values("time", kind="stable")
    assert found.values[:, :4].tolist() == events()[["user_id", "item_id", "weight", "timestamp"]].values.tolist()


def test_a_document_of_orders_and_one_of_products():
    orders = [
        {"customer": {"id": user}, "created_at": time, "lines": [{"sku": item, "qty": 1}, {"sku": "x1", "qty": -1}]}
        for user, item, time in log().values.tolist()
    ]
    products = [{"title": f"hat {n}", "variants": [{"sku": f"i{n}"}, {"sku": f"i{n + 20}"}]} for n in range(20)]
    Path("orders.json").write_text(json.dumps({"orders": orders}, indent=2))
    Path("products.json").write_text(json.dumps(products))
    prepare("orders.json", items="products.json", text_encoder="tfidf")
    assert (positives(), len(events())) == (600, 1200) and texts()["i3"] == texts()["i23"] == "hat 3"


def test_records_never_become_ids():
    rows = log().assign(item_id=lambda rows: '{"sku": "' + rows["item_id"] + '"}')
    assert "holds records" in refusal(rows) and "holds records" in refusal(rows, item_separator=",")
    pairs = log().assign(item_id=[[{"key": "page", "value": {"text": "home"}}]] * 600)
    assert "Pivot it first" in refusal(pairs, item_column="item_id.value.text")


# Cells that stand once for a group


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_an_orders_status_holds_for_all_its_lines(is_shuffled):
    case("shopify_status")
    orders = pd.read_csv("orders.csv", dtype=str)
    (orders.sample(frac=1, random_state=0) if is_shuffled else orders).to_csv("saved.csv", index=False)
    kinds = {name: kind.events for name, kind in prepare("saved.csv").kinds.items()}
    assert kinds == {"paid": 105, "refunded": 15, "partially_refunded": 15, "voided": 15} and positives() == 120
    refunded = orders["Name"][orders["Financial Status"] == "refunded"].iloc[0]
    orders[orders["Name"] == refunded].to_csv("fresh.csv", index=False)
    assert history("fresh.csv")["weight"].tolist() == [0, 0, 0]


def test_merged_cells_hold_for_the_rows_below():
    rows = log().astype(str)
    rows.loc[rows.index % 3 > 0, ["user_id", "timestamp"]] = None
    prepare(rows)
    assert events()["user_id"].tolist() == rows["user_id"].ffill().tolist()


def test_guests_do_not_become_the_user_above():
    rows = log().assign(order_id=np.arange(600) // 3)
    rows["user_id"] = rows.groupby("order_id")["user_id"].transform("first").mask(rows["order_id"] % 2 == 1)
    prepare(rows)
    assert len(events()) == 300


@pytest.mark.parametrize("name", ["products.csv", "variants.csv"])
def test_a_products_text_holds_for_all_its_variants(name):
    case("shopify_products")
    summary = prepare("orders.csv", items=name, text_encoder="tfidf")
    assert summary.domains["shop"].modalities["text"].items == 24
    assert texts()["AMBER-L"] == "amber mug. mug, gift. A mug of delta for daily use"
    pd.read_csv(name)[3:6].to_csv("new.csv", index=False)
    new = read_item_table(Path("new.csv"), read_recipe(SHOP), Dialect())
    assert new.cells["Title"].tolist() == ["birch scarf"] * 3


# Shapes of files


def test_an_error_that_asks_for_a_column_lists_them_all():
    case("shopify_header")
    prepare("orders.csv")
    assert sizes() == (20, 24, 150)
    Path("orders.csv").write_text(Path("orders.csv").read_text().replace("Lineitem sku", "Thing"))
    assert re.search("--item_column.*Thing, Cancelled at, Vendor", refusal("orders.csv"))


@pytest.mark.parametrize(("name", "separator"), [("pairs.txt", None), ("seqs.txt", " ")])
def test_spaces_separate_cells(name, separator):
    case("space_separated")
    prepare(name, columns="user,item", item_separator=separator)
    assert sizes() == (20, 29, 160) and len(history(name)) == 160


def test_lines_of_items_are_not_cut_to_their_first():
    case("space_separated")
    assert advised(refusal("seqs.txt", columns="user,item")) == {"item_separator": " "}


def test_a_table_of_items_needs_no_header():
    case("headerless_items")
    options = {"columns": "user,item,rating,timestamp", "items": "movies.dat", "text_encoder": "tfidf"}
    assert all("--items_header" in refusal("ratings.dat", item_key=key, **options) for key in (None, "1"))
    prepare("ratings.dat", items_header="item,title,genres", **options)
    assert len(texts()) == 24 and texts()["1"] == "Amber Mug (1980). Drama"
    assert is_item_table(Path("movies.dat"), read_recipe(SHOP))
    assert len(read_item_table(Path("movies.dat"), read_recipe(SHOP), Dialect()).cells) == 24


@pytest.mark.parametrize("columns", [None, "value"])
def test_a_row_for_each_property_needs_a_pivot(columns):
    case("long_properties")
    assert "needs a row per item" in refusal("events.csv", items="properties.csv", text_columns=columns)


def test_two_tables_need_a_join():
    case("two_tables")
    assert "join the two first" in refusal(["orders.csv", "order_products.csv"])


@pytest.mark.parametrize("name", ["shop.sqlite", "shop.csv"])
def test_a_database_is_refused_by_its_name(name):
    with closing(sqlite3.connect(name)) as database:
        log().to_sql("events", database)
    assert "is a SQLite database" in refusal(name, encoding="cp1252")
