"""`prepare` from files to a trained model."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catalogue import (
    ITEMS,
    clicks,
    contents,
    item_vectors,
    prepared_rows,
    prepared_vectors,
    products,
    seeded,
)
from hypothesis import given
from hypothesis import strategies as st

import recbole_mm
from recbole_mm import UserError
from recbole_mm.cli import main
from recbole_mm.io.files import read_yaml
from recbole_mm.preparation import encoders, filters, writing

SHOP = Path("dataset/shop")
ROOT = Path(__file__).parents[1]


def prepare(rows=None, dataset="shop", **options):
    (clicks() if rows is None else rows).to_csv("clicks.csv", index=False)
    return recbole_mm.prepare("clicks.csv", dataset, **options)


def save_vectors(vectors, items=ITEMS):
    np.save("audio.npy", vectors)
    Path("audio.ids").write_text("\n".join(items), "utf-8")
    return "audio.npy"


def write_atomic(path, frame, types):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = [f"{name}:{kind}" for name, kind in zip(frame, types, strict=True)]
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in [header, *frame.values]), "utf-8")


def plain_clicks():
    return clicks().assign(**{name: pd.factorize(clicks()[name])[0] for name in ("user_id", "item_id")})


def stock_splits(name, **settings):
    """The pairs of each part as stock RecBole reads or splits them."""
    import torch
    from recbole.config import Config
    from recbole.data.dataset import Dataset

    dataset = Dataset(Config("BPR", name, config_dict={"data_path": "dataset", **settings}))
    torch.manual_seed(2020)
    return [
        set(zip(*(dataset.id2token(field, part[field]) for field in ("user_id", "item_id")), strict=True))
        for part in (part.inter_feat for part in dataset.build())
    ]


def our_splits(folder):
    return [
        set(zip(part["user_id"], part["item_id"], strict=True)) for _, part in prepared_rows(folder).groupby("x_label")
    ]


@pytest.mark.parametrize("vector_format", ["atomic", "npy"])
def test_trains_like_the_same_data_written_by_hand(vector_format):
    rows = clicks()
    rows["split"] = rows.groupby("user_id").cumcount().map({8: "valid", 9: "test"}).fillna("train")
    for phase, part in rows.groupby("split"):
        write_atomic(Path(f"dataset/hand/hand.{phase}.inter"), part[["user_id", "item_id"]], ["token", "token"])
    cells = [" ".join(map(repr, row)) for row in item_vectors().tolist()]
    write_atomic(
        Path("dataset/hand/hand.audio"), pd.DataFrame({"item_id": ITEMS, "audio": cells}), ["token", "float_seq"]
    )
    prepare(rows, vectors=save_vectors(item_vectors()), vector_format=vector_format)

    ours, by_hand = (recbole_mm.run("FREEDOM", name, config_dict={"epochs": 2}) for name in ("shop", "hand"))
    assert ours["test_result"] == by_hand["test_result"] and ours["data"] == by_hand["data"]
    np.testing.assert_array_equal(prepared_vectors(SHOP, "audio"), item_vectors())


@pytest.mark.parametrize(
    ("options", "eval_args"),
    [
        ({"split": "random"}, {"split": {"RS": [0.8, 0.1, 0.1]}, "order": "RO"}),
        ({"split": "user_time", "ratios": "5,3,2"}, {"split": {"RS": [5, 3, 2]}, "order": "TO"}),
        ({"split": "leave_one_out"}, {"split": {"LS": "valid_and_test"}, "order": "TO"}),
        ({}, {"split": {"RS": [0.8, 0.1, 0.1]}, "order": "TO", "group_by": "none"}),
    ],
)
def test_splits_equal_recboles_and_stock_recbole_reads_them(options, eval_args):
    rows = plain_clicks()
    rows = rows[rows.groupby("user_id").cumcount() <= rows["user_id"] % 10]  # users with 1 to 10 rows
    prepare(rows, **options)
    small_times = rows.assign(timestamp=rows["timestamp"] - 1_700_000_000)
    write_atomic(Path("dataset/hand/hand.inter"), small_times, ["token", "token", "float", "float"])

    assert our_splits(SHOP) == stock_splits("hand", eval_args=eval_args, load_col={"inter": list(rows)})
    assert our_splits(SHOP) == stock_splits("shop", **read_yaml(SHOP / "shop.yaml"))


def test_nanoseconds_decide_the_order_and_are_written():
    start = 1_700_000_000_000_000_000
    rows = pd.DataFrame({"user": "u", "item": list("cab"), "timestamp": [start + 2, start, start + 1]})
    prepare(rows, split="leave_one_out")
    assert (SHOP / "shop.test.inter").read_text().splitlines()[1:] == [f"u\tc\t{start + 2}"]


def test_global_time_keeps_equal_times_together():
    prepare(clicks().assign(timestamp=lambda rows: rows["timestamp"] // 33), split="global_time")
    spans = prepared_rows(SHOP).groupby("x_label")["timestamp"].agg(["min", "max"])
    assert spans["max"][0] < spans["min"][1] and spans["max"][1] < spans["min"][2]


@pytest.mark.parametrize("split", ["random", "user_time", "global_time", "leave_one_out", "column"])
def test_repeats_keep_their_first_row_and_never_leak(split):
    first = clicks().assign(split=np.resize([0, 0, 1, 2], 800))
    again = first.assign(timestamp=first["timestamp"] + 50, split=2)
    summary = prepare(pd.concat([again, first]), split=split)
    rows = prepared_rows(SHOP)
    assert [counts.interactions for counts in summary.steps.values()] == [1600, 800]
    assert sorted(rows["timestamp"]) == sorted(first["timestamp"])


@seeded
@given(st.sets(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1), st.integers(0, 3), st.integers(0, 3))
def test_core_equals_a_slow_one(pairs, per_user, per_item):
    rows = pd.DataFrame(sorted(pairs), columns=["user", "item"], dtype="category")
    for _ in range(len(pairs)):
        users, items = [user for user, _ in pairs], [item for _, item in pairs]
        pairs = {
            (user, item) for user, item in pairs if users.count(user) >= per_user and items.count(item) >= per_item
        }
    assert set(filters.core(rows, per_user, per_item).itertuples(index=False, name=None)) == pairs


def test_the_command_filters_and_reports(capsys):
    clicks().rename(columns={"user_id": "who", "rating": "mark"}).to_parquet("clicks.parquet")
    products().to_json("items.jsonl.gz", orient="records", lines=True)
    flags = "--user_column=who --rating_column mark --min_rating=3 --k_core=4,2 --text_encoder=tfidf --dataset=shop"
    flags += " --split=random"
    assert main(["prepare", "--interactions=clicks.parquet", "--items=items.jsonl.gz", *flags.split()]) == 0
    rows, shown = prepared_rows(SHOP), capsys.readouterr().out
    assert rows["rating"].min() == 3
    assert rows["user_id"].value_counts().min() == 4 and rows["item_id"].value_counts().min() == 2
    line = next(line for line in shown.splitlines() if line.startswith("4/2-core"))
    assert line.split()[1:] == [
        str(count) for count in (rows["user_id"].nunique(), rows["item_id"].nunique(), len(rows))
    ]
    assert "(100%)" in shown and "times as often as chance" in shown


def test_odd_ids_survive_to_the_recommendations():
    summary = prepare(vectors=save_vectors(item_vectors()), split="random")
    rows = prepared_rows(SHOP)
    assert set(zip(rows["user_id"], rows["item_id"], strict=True)) == set(zip(*clicks().values.T[:2], strict=True))
    assert any("stock RecBole does not" in note for note in summary.notes)

    recbole_mm.run("FREEDOM", "shop", config_dict={"epochs": 1}, output_dir="run")
    lists = recbole_mm.recommend("run", k=100).to_pandas()
    assert set(lists["user_id"]) == set(clicks()["user_id"]) and set(lists["item_id"]) == set(ITEMS)


def test_movielens_double_colons():
    Path("ratings.dat").write_text("1::10::5::3\n1::20::4::1\n1::30::3::2\n")
    recbole_mm.prepare("ratings.dat", "shop", columns="user,item,rating,timestamp", split="leave_one_out")
    assert our_splits(SHOP) == [{("1", "20")}, {("1", "30")}, {("1", "10")}]


def test_formats_give_the_same_folder():
    prepare()
    dated = clicks().assign(timestamp=lambda rows: pd.to_datetime(rows["timestamp"], unit="s", utc=True))
    dated.assign(timestamp=dated["timestamp"].dt.tz_convert("Asia/Tokyo")).to_parquet("a.parquet")
    dated.to_json("a.jsonl", orient="records", lines=True, date_format="iso")
    dated.to_csv("a.csv", sep=";", date_format="%y%m%d %H%M%S", encoding="utf-16")
    clicks().to_csv("a.tsv", sep="\t", index=False, header=False)
    options = {
        "a.csv": {"time_format": "%y%m%d %H%M%S", "encoding": "utf-16"},
        "a.tsv": {"columns": "user,item,rating,timestamp", "quoted": True},
    }
    for name in ("a.parquet", "a.jsonl", "a.csv", "a.tsv"):
        assert contents(recbole_mm.prepare(name, name, **options.get(name, {})).folder) == contents(SHOP)


@pytest.mark.parametrize("year", [2014, 2018, 2023])
def test_amazon_dumps(year):
    with gzip.open("reviews.json.gz", "wt") as reviews, gzip.open("meta.json.gz", "wt") as meta:
        for user, item, rating, time in clicks().values:
            old = {
                "reviewerID": user,
                "asin": item,
                "overall": rating,
                "unixReviewTime": time,
                "reviewTime": "01 3, 2014",
            }
            new = {"user_id": user, "asin": "variant", "parent_asin": item, "rating": rating, "timestamp": time}
            print(json.dumps(new if year == 2023 else old), file=reviews)
        for item in [*ITEMS, ITEMS[0]]:
            row = {"title": "Tom &amp; Jerry", "categories": [["Toys", "Cats"]], "description": ["<b>Big</b>", "fun"]}
            row["parent_asin" if year == 2023 else "asin"] = item
            print(repr(row) if year == 2014 else json.dumps(row), file=meta)
    summary = recbole_mm.prepare("reviews.json.gz", "shop", items="meta.json.gz", text_encoder="tfidf")
    assert summary.domains["shop"].modalities["text"].items == len(ITEMS)
    assert "NA\tTom & Jerry. Toys, Cats. Big , fun\n" in (SHOP / "shop.item").read_text("utf-8")


def test_holes_and_placeholders_keep_their_interactions_and_have_no_vector():
    vectors = item_vectors()
    vectors[20:40] = vectors.mean(axis=0)
    vectors[41] = vectors[40]  # two sizes of one product
    items = products().iloc[1:].copy()
    items.loc[[1, 2, 3], "title"] = ["", "N/A", " - "]
    items.to_csv("items.csv", index=False)
    summary = prepare(items="items.csv", text_encoder="tfidf", vectors=save_vectors(vectors[5:], ITEMS[5:]))

    found = summary.domains["shop"].modalities
    assert found["audio"].holes == {"no vector": 5, "placeholder": 20} and found["text"].holes == {"no text": 4}
    assert np.flatnonzero(~prepared_vectors(SHOP, "audio").any(axis=1)).tolist() == [*range(5), *range(20, 40)]
    assert np.flatnonzero(~prepared_vectors(SHOP, "text").any(axis=1)).tolist() == [0, 1, 2, 3]
    assert len(prepared_rows(SHOP)) == 800
    assert (
        not prepare(dataset="all", vectors=save_vectors(vectors), max_shared=0).domains["all"].modalities["audio"].holes
    )


def test_the_summary_exposes_misaligned_vectors():
    shuffled = np.random.default_rng(0).permutation(item_vectors())
    products().assign(right=item_vectors().tolist(), wrong=shuffled.tolist()).to_parquet("items.parquet")
    summary = prepare(items="items.parquet", text_columns="none", vectors={"good": "right", "bad": "wrong"})
    good, bad = (summary.domains["shop"].modalities[name].alignment for name in ("good", "bad"))
    assert good.lift > 5 and 0.7 < bad.lift < 1.3
    assert str(summary).count("not clearly above chance") == 1


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr(encoders, "find_spec", lambda name: None)
    products().to_csv("items.csv", index=False)
    assert "numbers from tfidf" in str(prepare(items="items.csv"))
    for options in ({"items": "items.csv", "text_encoder": "some/model"}, {"images": "."}):
        with pytest.raises(UserError, match=r"\.\[encoders\]"):
            prepare(dataset="other", **options)


def test_two_domains_from_a_column_or_two_tables():
    books, films = clicks().iloc[:400], clicks().iloc[400:]
    prepare(
        pd.concat([books.assign(domain="Books"), films.assign(domain="Films")]),
        split="random",
        vectors=save_vectors(item_vectors()),
    )
    books.to_csv("books.csv", index=False)
    films.to_csv("films.csv", index=False)
    with pytest.raises(UserError, match="share item ids"):
        recbole_mm.prepare(["books.csv", "films.csv"], "two", vectors="audio.npy")
    recbole_mm.prepare(["books.csv", "films.csv"], "two", vectors=["audio.npy", "audio.npy"], split="random")

    settings = read_yaml(SHOP / "shop.yaml")
    assert (settings["source_domain"], settings["target_domain"]) == (
        {"dataset": "shop_books"},
        {"dataset": "shop_films"},
    )
    assert len(prepared_rows(Path("dataset/shop_films"))) == 400
    for one, other in (("shop_books", "two_source"), ("shop_films", "two_target")):
        assert our_splits(Path("dataset", one)) == our_splits(Path("dataset", other))
    result = recbole_mm.run("DisenCDR", "shop", config_dict={"epochs": 1})
    assert result["data"]["target"]["train"] == len(our_splits(Path("dataset/shop_films"))[0])


def test_two_of_three_domains_and_their_shared_users():
    rows = clicks().assign(domain=np.resize(list("abc"), 800))
    with pytest.raises(UserError, match="--domains=SOURCE,TARGET"):
        prepare(rows)
    prepare(rows, domains="c,a", only_shared_users=True, k_core="3,0", split="random")
    source, target = (prepared_rows(Path(f"dataset/shop_{name}"))["user_id"].value_counts() for name in "ca")
    assert set(source.index) == set(target.index) and min(source.min(), target.min()) == 3


def test_nothing_is_overwritten_unasked_or_left_half_written(monkeypatch):
    prepare(vectors=save_vectors(item_vectors()))
    before = contents(SHOP)
    with pytest.raises(UserError, match="--overwrite"):
        prepare()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(writing, "write_config", lambda *_: 1 / 0)
        prepare(overwrite=True, min_rating=2)
    assert contents(SHOP) == before and list(Path("dataset").iterdir()) == [SHOP]

    prepare(overwrite=True)
    assert "audio" not in contents(SHOP)
    (SHOP / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="did not write: notes.txt"):
        prepare(overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kcore": 5}, "Did you mean 'k_core'"),
        ({"k_core": 500}, "after the filter '500-core'"),
        ({"split": "best"}, "--split"),
        ({"split": "user_time", "time_column": "none"}, "needs --time_column"),
        ({"split": "leave_one_out", "ratios": "1,1,1"}, "no effect"),
        ({"dataset": "../shop"}, "--dataset"),
        ({"items": "absent.csv"}, "absent.csv does not exist"),
        ({"split_seed": 1}, "Add --split=random"),
        ({"event_weights": "view=1"}, "needs --event_column"),
        ({"event_weights": "view"}, "write each kind once"),
        ({"event_weights": "view=-1"}, "--event_weights"),
        ({"guest_ids": "nobody"}, "no row has the user nobody"),
        ({"items": "clicks.csv", "text_columns": "user_id"}, r"clicks.csv, line \d+: item .* differs from line"),
        ({"vectors": "item=clicks.csv"}, "cannot name a modality"),
        ({"text_encoder": "tfidf"}, "needs --items"),
        ({"encoding": "klingon"}, "--encoding"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(UserError, match=message):
        prepare(**options)
    assert not list(Path("dataset").glob("*"))


def test_help_imports_nothing_heavy():
    code = "import atexit, sys, recbole_mm.cli; atexit.register(lambda: print(*sys.modules)); recbole_mm.cli.main()"
    done = subprocess.run([sys.executable, "-c", code, "prepare", "--help"], cwd=ROOT, capture_output=True, text=True)
    assert "--k_core" in done.stdout and not {"torch", "pandas", "numpy", "recbole"} & set(done.stdout.split())
