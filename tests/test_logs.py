"""Logs as shops and sites keep them: guests, kinds, quantities, repeats, a catalogue, and the split by time."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from catalogue import ITEMS, clicks, contents, item_vectors, prepared_rows, prepared_vectors, products, seeded
from hypothesis import given
from hypothesis import strategies as st

import recbole_mm
from recbole_mm import UserError
from recbole_mm.io.atomic import Dialect
from recbole_mm.io.files import read_yaml
from recbole_mm.io.kinds import undoes
from recbole_mm.preparation.filters import stable_order
from recbole_mm.preparation.history import read_events

SHOP = Path("dataset/shop")


def prepare(rows, dataset="shop", **options):
    return recbole_mm.prepare(rows, dataset, overwrite=True, **options)


def events(folder=SHOP):
    return pd.read_parquet(folder / f"{folder.name}.events.parquet")


def busy(rows=3000, users=100, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user_id": [f"u{number}" for number in random.integers(0, users, rows)],
            "item_id": [f"i{number}" for number in (random.random(rows) ** 3 * 300).astype(int)],
            "timestamp": 1_700_000_000 + random.permutation(rows) * 3600,
        }
    )


@pytest.mark.parametrize("convert", [lambda frame: frame, lambda frame: pa.table(frame.reset_index())])
def test_tables_in_memory_give_what_their_files_give(convert):
    clicks().to_csv("clicks.csv", index=False)
    products().to_csv("items.csv", index=False)
    expected = contents(prepare("clicks.csv", items="items.csv", text_encoder="tfidf").folder)
    log = clicks().assign(timestamp=lambda rows: pd.to_datetime(rows["timestamp"], unit="s"))
    prepare(convert(log), items=convert(products().set_index("item_id")), text_encoder="tfidf")
    assert contents(SHOP) == expected


def test_a_frame_with_gaps_and_mixed_ids():
    log = pd.DataFrame({"CustomerID": [17.0, np.nan, 17, 17], "StockCode": [1, 2, "3A", 2**70]})
    assert "1 rows without a user are skipped" in str(prepare(log))
    assert events().values[:, :2].tolist() == [["17", "1"], ["17", "3A"], ["17", str(2**70)]]
    assert "1 rows of <interactions> have no StockCode" in str(
        prepare(log.assign(CustomerID=1, StockCode=[1, 2, None, 4]))
    )


def test_guests_become_baskets():
    log = clicks().assign(invoice=[f"n{row // 2}" for row in range(800)])
    log.loc[:4, "user_id"] = log.loc[4, "invoice"] = None
    prepare(log, order_column="invoice")
    found = events()
    assert len(found) == 799 and found["guest"].equals(found["user_id"].str.startswith("basket:"))
    assert found[found["guest"]]["user_id"].value_counts().to_dict() == {"basket:n0": 2, "basket:n1": 2}
    assert "basket:n0" in set(prepared_rows(SHOP)["user_id"])
    with pytest.raises(UserError, match="'basket:n0' has the name"):
        prepare(log.replace("u20", "basket:n0"), order_column="invoice")


@pytest.mark.parametrize(
    ("user", "rows", "size", "options", "is_kept"),
    [
        ("0", 1000, 3000, {}, False),
        ("till", 1000, 3000, {}, False),
        ("NA", 200, 3000, {}, False),
        ("keen", 400, 3000, {}, True),
        ("0", 60, 3000, {}, True),
        ("0", 60, 150, {}, True),
        ("0", 1000, 3000, {"guest_ids": "none"}, True),
        ("0", 5, 3000, {"guest_ids": 0}, False),
    ],
)
def test_a_user_who_is_everyone(user, rows, size, options, is_kept):
    log = busy(size)
    log.loc[: rows - 1, "user_id"] = user
    prepare(log, **options)
    assert len(events()) == (size if is_kept else size - rows)


def test_kinds_and_quantities_decide_the_weights():
    log = pd.DataFrame(
        [
            ("a", "View", None, None),
            ("a", "purchase", 2, None),
            ("b", "removeFromCart", 1, None),
            ("c", "purchase", -1, None),
            ("d", "review", None, 1),
            ("e", "review", None, 5),
            ("f", None, 0, None),
            ("g", None, 1, None),
            (None, "View", None, None),
        ],
        columns=["item", "event_type", "qty", "rating"],
    ).assign(user="u")
    summary = prepare(log, event_weights="view=0.5,purchase=5", min_rating=3)
    assert events()["weight"].tolist() == [0.5, 5, 0, 0, 0, 1, 0, 1]
    assert events()["kind"].tolist() == log["event_type"].tolist()[:8]
    np.testing.assert_array_equal(events()[["quantity", "rating"]], log[["qty", "rating"]][:8])
    assert sorted(prepared_rows(SHOP)["item_id"]) == list("aeg")
    assert ["purchase", "2", "5"] in [line.split() for line in str(summary).splitlines()]
    with pytest.raises(UserError, match="Did you mean 'purchase'"):
        prepare(log, event_weights={"purchse": 5})


def test_which_kinds_undo():
    assert all(map(undoes, ["remove_from_cart", "cartRemove", "REFUNDED", "Return", "order-cancelled", "UNFOLLOW"]))
    assert all(map(undoes, ["dislike", "un_like", "thumbs_down", "removefromcart"]))
    assert not any(map(undoes, ["like", "follow", "add_to_cart", "returning_visit", "not_cancelled", "unlock"]))


def test_unnamed_columns_of_dates_and_kinds_are_noticed_and_lookalikes_are_not():
    log = busy()
    dates = pd.to_datetime(log.pop("timestamp"), unit="s")
    log = log.assign(
        placed=dates.dt.strftime("%m/%d/%Y %H:%M"),
        what=np.resize(["pv", "buy", "refund"], 3000),
        app="5.2.10",
        note="12 pencils 20",
        phone=1_700_000_000,
        shipped=dates,
        listed=dates.groupby(log["item_id"]).transform("min"),
    )
    summary = prepare(log)
    assert summary.inputs[0].endswith("time_column=placed, event_column=what") and summary.split == "global_time"
    assert events()["timestamp"].min() == 1_699_999_980 and events()["weight"].sum() == 2000
    assert "--time_column=listed" in str(summary)
    with pytest.raises(UserError, match="placed, paid. Choose one, or none, with --time_column"):
        prepare(log.assign(paid=dates))

    prepare(log, split="random")
    prepare(log, "blind", split="random", time_column="none")
    assert prepared_rows(SHOP).equals(prepared_rows(Path("dataset/blind"))) and "timestamp" in events()


@pytest.mark.parametrize(
    ("times", "first"),
    [
        (np.arange(10) + 1_700_000_000_500, 1_700_000_000.5),
        (np.arange(10) + 1_700_000_000 * 10**9, 1_700_000_000),
        (np.arange(10) + 20240101, 1_704_067_200),
        (np.arange(10) + 5, 5),
    ],
)
def test_event_times_are_seconds_where_the_unit_shows(times, first):
    prepare(pd.DataFrame({"user": "u", "item": range(10), "time": times}))
    assert events()["timestamp"][0] == first and events()["part"].tolist() == [0] * 8 + [1, 2]
    assert read_yaml(SHOP / "shop.yaml")["about"]["cuts"] == events()["timestamp"][7:9].tolist()


def test_two_tables_in_different_units_and_with_different_columns():
    books, films = busy(), busy(seed=1)
    prepare([books.assign(qty=np.resize([1, -1], 3000)), films.assign(timestamp=films["timestamp"] * 1000)])
    source, target = (events(Path(f"dataset/shop_{side}")) for side in ("source", "target"))
    assert source[["timestamp", "part"]].equals(target[["timestamp", "part"]])
    assert (source["weight"].sum(), target["weight"].sum()) == (1500, 3000)
    assert read_yaml(SHOP / "shop.yaml")["protocol"] == "time"


@seeded
@given(st.integers(0, 999), st.sampled_from(["global_time", "random", "user_time"]), st.sampled_from([0, 3]))
def test_the_events_and_the_pairs_agree(seed, split, k_core):
    log = busy(600, 20, seed).assign(timestamp=lambda rows: rows["timestamp"] // 10**4, qty=np.resize([1, 2, 0], 600))
    prepare(log, split=split, k_core=k_core)
    found, pairs, ids = events(), prepared_rows(SHOP), ["user_id", "item_id"]
    assert found[ids].equals(log.sort_values("timestamp", kind="stable", ignore_index=True)[ids])
    assert found.dtypes[2:5].tolist() == [np.float64, np.float32, np.int8]
    firsts = found[found["weight"] > 0].drop_duplicates(ids)[[*ids, "timestamp", "part"]]
    assert sorted(firsts.values.tolist()) == sorted(pairs[[*ids, "timestamp", "x_label"]].values.tolist())
    counted = pairs[pairs["x_label"] == 0] if split == "global_time" else pairs
    assert min(counted[column].value_counts().min() for column in ids) >= k_core
    if split == "global_time":
        cuts = np.sort(log["timestamp"][log["qty"] > 0])[[319, 359]]
        assert found["part"].tolist() == cuts.searchsorted(found["timestamp"]).tolist()
        assert ((found["weight"] > 0) == (found["quantity"] > 0))[found["part"] > 0].all()
    else:
        joined = found.merge(pairs, on=ids)
        assert (joined["part"] == joined["x_label"]).all()


@pytest.mark.parametrize("domains", [1, 2])
def test_nothing_after_the_cut_changes_what_is_written_for_training(domains):
    random, log = np.random.default_rng(0), busy(users=400).assign(domain=np.resize(["a", "b"][:domains], 3000))
    items = pd.DataFrame({"item_id": [f"i{number}" for number in range(400)]})
    items["title"] = [" ".join(f"w{word}" for word in random.integers(0, 500, 6)) for _ in range(400)]
    items["audio"] = [[1.0, 2.0] if number < 3 or number >= 300 else [1.0, number] for number in range(400)]
    options = {"k_core": 2, "only_shared_users": domains == 2, "vectors": "audio", "text_encoder": "tfidf"}
    late = log["timestamp"] > np.sort(log["timestamp"])[2399]
    other = log.copy()
    other.loc[late, "item_id"] = random.choice(items["item_id"], late.sum())
    other.loc[late, "user_id"] = random.permutation(log["user_id"])[: late.sum()]

    def training(rows):
        prepare(rows, items=items, **options)
        folder = SHOP if domains == 1 else Path("dataset/shop_a")
        trained = prepared_rows(folder).query("x_label == 0")["item_id"].unique()
        vectors = [prepared_vectors(folder, name, trained).tolist() for name in ("text", "audio")]
        return contents(folder)["train.inter"], events(folder).query("part == 0").to_csv(), vectors

    assert training(log) == training(other)
    if domains == 1:
        assert prepared_vectors(SHOP, "text", sorted(set(other["item_id"][late]) - set(log["item_id"]))).any(1).all()


def test_the_catalogue_keeps_every_item_and_column():
    extra = {"price": "1,5", "stock": "3", "code": "007", "vector": [str(row) for row in item_vectors().tolist()]}
    items = pd.DataFrame({"sku": ITEMS, "colour": "red", **extra})
    items.loc[len(items)] = ["unsold", "", "N/A", "", "12", ""]
    pd.concat([items, items[:1].assign(stock="4")]).to_csv("items.csv")
    summary = prepare(clicks(), items="items.csv")
    rows = pq.read_table(SHOP / "shop.catalogue.parquet").to_pylist()
    assert [row.pop("item_id") for row in rows] == [*ITEMS, "unsold"]
    assert rows[0] == {"colour": "red", "price": 1.5, "stock": 3, "code": "007"}
    assert rows[-1] == {"colour": None, "price": None, "stock": None, "code": "12"}
    assert "--text_columns" in str(summary) and "differing rows for 007" in str(summary)

    summary = prepare(clicks(), items=products().rename(columns={"title": "prod_name"}), text_encoder="tfidf")
    assert summary.domains["shop"].modalities["text"].origin == "tfidf on prod_name"


def test_a_log_alone_needs_neither_torch_nor_sklearn():
    clicks().to_csv("clicks.csv")
    code = "import sys, recbole_mm; recbole_mm.prepare(sys.argv[1], 'a', data_path=sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", code, Path("clicks.csv").resolve(), Path.cwd()]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True)
    assert not {"torch", "sklearn", "recbole"} & set(done.stdout.split())


@given(st.lists(st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1), min_size=1))
def test_the_fast_order_is_the_stable_one(values):
    assert stable_order(np.array(values)).tolist() == sorted(range(len(values)), key=values.__getitem__)


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
def test_the_order_of_a_line_of_items_is_the_time(separator):
    Path("lines.txt").write_text("ann 9 3 7 1\nbob\ncy 1 8 3 \n".replace(" ", separator))
    summary = prepare("lines.txt", columns="user,item", item_separator=separator, time_column="row")
    assert summary.split == "leave_one_out"
    assert events()["item_id"].tolist() == list("9371183") and events()["part"].tolist() == [0, 0, 1, 2, 0, 1, 2]
    assert read_yaml(SHOP / "shop.yaml")["about"]["time_unit"] == "other"


def test_target_events_are_spelt_as_in_the_log():
    log = busy().assign(event=np.resize(["view", "Purchase", "refund"], 3000))
    assert "success: Purchase" in str(prepare(log, target_events="PURCHASE"))
    about = read_yaml(SHOP / "shop.yaml")["about"]
    assert about["prepared_with"]["target_events"] == ["Purchase"] and about["time_unit"] == "seconds"
    assert len(events()) == 3000
    for options, message in (
        ({"target_events": "purchse"}, "Did you mean 'Purchase'"),
        ({"target_events": "refund"}, "has the weight 0"),
        ({"target_events": "view", "split": "random"}, "needs the global_time split"),
    ):
        with pytest.raises(UserError, match=message):
            prepare(log, **options)


def test_unsold_items_have_content_and_a_date_of_listing():
    items = pd.DataFrame({"item_id": [*ITEMS, "new", "newer"], "title": [*products()["title"], "red thing", "unheard"]})
    items["release_date"] = ["2020-01-02"] * len(ITEMS) + ["", "2021"]
    np.savez("audio.npz", ids=[*ITEMS, "other"], audio=np.vstack([item_vectors(), np.ones(8)]))
    options = {"items": items, "vectors": "audio.npz", "text_encoder": "tfidf"}
    prepare(clicks(), **options)
    assert prepared_vectors(SHOP, "text", [ITEMS[0], "new", "newer"]).any(axis=1).tolist() == [True, True, False]
    assert prepared_vectors(SHOP, "audio", ["other"]).all() and "new\tred thing" in (SHOP / "shop.item").read_text()
    listed = pq.read_table(SHOP / "shop.catalogue.parquet")["listed_at"].to_pylist()
    assert listed[-3:] == [1_577_923_200.0, None, 1_609_459_200.0]
    assert "--max_unsold" in str(prepare(clicks(), max_unsold=1, **options))
    assert not prepared_vectors(SHOP, "text", [ITEMS[0], "new"])[1].any()


def test_a_history_file_keeps_dislikes_and_counts_what_it_drops(caplog):
    Path("fresh.csv").write_text(
        "who,item,event,date\nann,b,dislike,2024-01-02\n,c,view,2024-01-01\nann,a,view,2024-01-01"
    )
    recipe = {"prepared_with": {"user_column": "who", "event_weights": {"view": 2, "buy": 5}}}
    found = read_events(Path("fresh.csv"), recipe, Dialect())
    assert found.values.tolist() == [["ann", "b", 0, 1_704_153_600, "dislike"], ["ann", "a", 2, 1_704_067_200, "view"]]
    assert "1 rows have no user" in caplog.text
