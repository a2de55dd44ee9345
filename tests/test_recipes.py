"""The commands and scripts of docs/exports.md, on generated files in the shapes that the page names."""

import json
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from test_exports import case, log

import recbole_mm
from recbole_mm.cli import main
from recbole_mm.preparation import encoders

PAGE = (Path(__file__).parents[1] / "docs/exports.md").read_text("utf-8")


@pytest.fixture(autouse=True)
def without_pretrained_encoders(monkeypatch):
    monkeypatch.setattr(encoders, "find_spec", lambda name: None)


def follow(heading):
    """Run the first block of code below a heading."""
    language, code = re.search(r"```(\w+)\n(.*?)```", PAGE.partition(f"## {heading}")[2], re.DOTALL).groups()
    if language == "python":
        exec(code, {})
    else:
        assert main(shlex.split(code.replace("\\\n", ""))[1:]) == 0


def events(name):
    return pd.read_parquet(f"dataset/{name}/{name}.events.parquet")


def texts(name):
    return pd.read_csv(f"dataset/{name}/{name}.item", sep="\t", dtype=str, index_col=0).iloc[:, 0]


def test_shopify():
    lines = []
    for order, (user, item, time) in enumerate(log(200).values):
        date = f"{pd.Timestamp(time, unit='s')} -0500"
        shared = {"Name": f"#{order}", "Email": f"{user}@example.com" if order % 10 else "", "Created at": date}
        once = {"Financial Status": "refunded" if order % 20 == 1 else "paid", "Paid at": date, "Total": 30}
        once |= {"Cancelled at": date if order % 20 == 2 else "", "Refunded Amount": 0, "Tax 1 Name": "Sales Tax 5%"}
        lines.append(shared | once | {"Lineitem quantity": 1, "Lineitem sku": f"{item}-S"})
        lines += [shared | {"Lineitem quantity": 2, "Lineitem sku": sku} for sku in (f"{item}-L", "")]
    pd.DataFrame(lines).to_csv("orders_export.csv", index=False)
    products = []
    for number in range(40):
        first = {"Title": f"hat {number}", "Body (HTML)": "<p>Warm</p>", "Published": "TRUE"}
        products.append({"Handle": f"hat-{number}", **first, "Variant SKU": f"i{number}-S"})
        products += [{"Handle": f"hat-{number}", "Variant SKU": sku} for sku in (f"i{number}-L", "")]
    pd.DataFrame(products).to_csv("products_export.csv", index=False)
    follow("Shopify")
    found = events("shopify")
    assert (len(found), found["weight"].sum(), found["guest"].sum()) == (400, 360, 40)
    assert texts("shopify")["i7-L"] == "hat 7. Warm"


def test_woocommerce():
    rows = log(product_qty=[1, 2, -1], product_net_revenue=[5, 10, -5], variation_id=[0])
    rows["product_id"], rows["customer_id"] = (
        rows.pop(name).str[1:].astype(int) + 1 for name in ("item_id", "user_id")
    )
    rows["date_created"] = pd.to_datetime(rows.pop("timestamp"), unit="s")
    rows.rename_axis("order_item_id").to_csv("order_product_lookup.csv")
    products = [{"ID": n, "SKU": f"w{n}" * (n % 2), "Name": f"hat {n}", "Published": 1} for n in range(1, 41)]
    pd.DataFrame(products).to_csv("wc_products.csv", index=False, encoding="utf-8-sig")
    follow("WooCommerce")
    assert (len(events("woo")), events("woo")["weight"].sum()) == (600, 400) and texts("woo")[8] == "hat 8"


def test_google_analytics():
    rows = log(kind=["page_view", "view_item_list", "view_item", "add_to_cart", "purchase"])
    with open("ga4_events.json", "w") as file:
        for user, item, time, kind in rows.values:
            record = {
                "event_date": f"{pd.Timestamp(time, unit='s'):%Y%m%d}",
                "event_timestamp": f"{time}000000",
                "event_previous_timestamp": f"{time - 9}000000",
                "event_name": kind,
                "event_params": [{"key": "page_title", "value": {"string_value": "Home"}}],
                "user_pseudo_id": user,
                "device": {"web_info": {"domain": "example.com"}, "time_zone_offset_seconds": "0"},
                "items": [] if kind == "page_view" else [{"item_id": item, "quantity": "1"}, {"item_id": "(not set)"}],
            }
            print(json.dumps(record), file=file)
    follow("Google Analytics 4")
    found = events("ga4")
    assert found["item_id"].tolist() == rows["item_id"][rows["kind"] != "page_view"].tolist()
    assert found["weight"].sum() == 360 and found["timestamp"].nunique() == 480


@pytest.mark.parametrize(
    ("heading", "result", "size"),
    [
        ("Orders and their lines", "joined.csv", 150),
        ("A column for each item", "melted.csv", len(log().drop_duplicates(["user_id", "item_id"]))),
        ("Lists of items with labels", "labelled.csv", 150),
        ("A list of items beside", "exploded.csv", 600),
        ("Records in a cell", "tracked.jsonl", 600),
        ("A database", "queried.csv", 600),
    ],
)
def test_a_script_makes_a_table_that_needs_no_flag(heading, result, size):
    case("two_tables")
    case("mind_impressions")
    rows = log()
    rows.assign(rating=4).pivot_table("rating", "user_id", "item_id").to_csv("matrix.csv")
    rows.groupby("user_id").agg(list).reset_index().to_parquet("sessions.parquet")
    tracked = rows.assign(properties='{"product_id": "' + rows["item_id"] + '"}')
    tracked.drop(columns="item_id").to_csv("tracked.csv", index=False)
    with closing(sqlite3.connect("shop.sqlite")) as database:
        rows.to_sql("events", database)
    follow(heading)
    recbole_mm.prepare(result, "shop")
    assert events("shop")["weight"].sum() == size


def test_properties_are_pivoted():
    case("long_properties")
    follow("A row for each property")
    summary = recbole_mm.prepare("events.csv", "shop", items="pivoted.csv", text_columns="888")
    assert summary.domains["shop"].modalities["text"].items == 24
