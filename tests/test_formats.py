"""Compressed files, workbooks, Parquet folders and matrices give what a plain CSV gives, or are refused."""

import gzip
import zipfile
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from catalogue import ITEMS, clicks, contents, item_vectors, prepared_rows, prepared_vectors

import recbole_mm
from recbole_mm import UserError
from recbole_mm.cli import main
from recbole_mm.io.tables import compression
from recbole_mm.serving import lists

SHOP = Path("dataset/shop")


def prepare(path="clicks.csv", **options):
    clicks().to_csv("clicks.csv", index=False)
    return recbole_mm.prepare(path, "shop", overwrite=True, **options)


def tiny(*items, user="u"):
    return pd.DataFrame({"user": user, "item": items})


def write_zstd(path):
    with pa.output_stream(path, "zstd") as file:
        file.write(clicks().to_csv(index=False).encode())


def write_mac_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a/clicks.parquet", clicks().to_parquet())
        archive.writestr("__MACOSX/a/._clicks.parquet", "")


def write_parts(path):
    Path(path).mkdir()
    Path(path, "_SUCCESS").touch()
    clicks()[:300].astype({"rating": "int8"}).to_parquet(f"{path}/part-0.parquet")
    clicks()[300:].to_parquet(f"{path}/part-1.parquet")


def write_workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["see"], "the": ["next"]}).to_excel(book, sheet_name="Notes")
        dated = clicks().assign(timestamp=lambda rows: pd.to_datetime(rows["timestamp"], unit="s"))
        dated.to_excel(book, sheet_name="Orders", startrow=2, startcol=1, index=False)
        for cell in (cell for row in book.sheets["Orders"] for cell in row if cell.data_type == "f"):
            cell.data_type = "s"


WRITERS = {"a.csv.zst": write_zstd, "mac.zip": write_mac_zip, "parts": write_parts, "a.xlsx": write_workbook}


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.zip", *WRITERS])
def test_each_container_gives_the_same_folder(name):
    WRITERS.get(name, lambda path: clicks().to_csv(path, index=False))(name)
    expected = contents(prepare().folder)
    assert contents(prepare(name).folder) == expected


def test_a_truncated_zstd_file_is_refused():
    write_zstd("a.csv.zst")
    Path("a.csv.zst").write_bytes(Path("a.csv.zst").read_bytes()[:-20])
    with pytest.raises(UserError, match="a.csv.zst is not a whole"):
        prepare("a.csv.zst")


def test_partitions_are_columns_of_text():
    pd.concat([tiny(*"abc", user="007"), tiny(*"abc", user="7")]).to_parquet("parts", partition_cols=["user"])
    assert prepared_rows(prepare("parts").folder)["user_id"].value_counts().to_dict() == {"007": 3, "7": 3}


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.xlsx", "a.npz", "a.pt"])
def test_a_file_that_unpacks_to_too_much_is_refused(monkeypatch, name):
    monkeypatch.setattr(compression, "ALWAYS_UNPACKED", 1 << 16)
    text = b"user,item\n" + b"a,b\n" * 10**6
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", text)
    Path("a.csv.gz").write_bytes(gzip.compress(text))
    with pytest.raises(UserError, match=f"{name} unpacks to more than"):
        prepare(vectors=name) if name in ("a.npz", "a.pt") else prepare(name)


def test_several_files_or_sheets_that_fit_are_refused():
    with zipfile.ZipFile("a.zip", "w") as archive, pd.ExcelWriter("a.xlsx") as book:
        for name in ("May", "June"):
            archive.writestr(name, "user,item\na,b\n")
            tiny(*"abc").to_excel(book, sheet_name=name)
    for name in ("a.zip", "a.xlsx"):
        with pytest.raises(UserError, match="May, June"):
            prepare(name)


def test_one_workbook_holds_orders_and_products_with_exact_ids_and_dates():
    ids = [123456789012345, 9780306406157, 7]
    with pd.ExcelWriter("a.xlsx") as book:
        tiny(*ids).assign(date=[datetime(2024, 2, day, 10, 30, 59) for day in (1, 2, 3)]).to_excel(book, sheet_name="A")
        pd.DataFrame({"item": ids, "title": ["hat", "cap", "sock"]}).to_excel(book, sheet_name="B")
    summary = prepare("a.xlsx", items="a.xlsx", text_encoder="tfidf", split="user_time")
    assert prepared_rows(SHOP)["item_id"].tolist() == list(map(str, ids))
    assert "dates from 2024-02-01 10:30:59 to 2024-02-03 10:30:59" in str(summary)
    assert "\n7\tsock" in (SHOP / "shop.item").read_text()


@pytest.mark.parametrize(
    ("name", "value"), [("a.xlsx", 1234567890123456789), ("a.parquet", 2.0**60), ("a.parquet", np.float32(2**25))]
)
def test_ids_that_a_float_cannot_hold_are_refused(name, value):
    getattr(tiny(value, value), "to_excel" if name == "a.xlsx" else "to_parquet")(name)
    with pytest.raises(UserError, match="row [12]: item was stored as a number"):
        prepare(name)


@pytest.mark.parametrize(("ours", "theirs"), [("1", "1.0"), ("1.0", "1"), ("0306", "306")])
@pytest.mark.parametrize("flag", ["items", "vectors"])
def test_an_id_that_misses_its_item_by_spelling_is_refused(ours, theirs, flag):
    tiny(ours, "b", "c").to_csv("a.csv")
    pd.DataFrame({"item": [theirs, "b"], "title": "1 2"}).to_csv("i.csv")
    with pytest.raises(UserError, match=f"i.csv has the id '{theirs}' where the interactions have '{ours}'"):
        prepare("a.csv", **{flag: "i.csv"})


def test_the_advice_on_an_encoding_is_right(capsys):
    tiny("café", "b", "c").to_csv("o.csv")
    pd.DataFrame({"item": ["café", "b"], "title": ["crème", "red"]}).to_csv("i.csv", encoding="cp1252")
    command = ["prepare", "--interactions=o.csv", "--items=i.csv", "--text_encoder=tfidf", "--dataset=shop"]
    assert main(command) == 1
    advice = capsys.readouterr().err.split()[-1]
    assert main([*command, "--encoding=cp1252"]) == main([*command, "--encoding=other.csv=cp1252"]) == 1
    assert main([*command, advice]) == 0
    assert "café\tcrème" in (SHOP / "shop.item").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.tsv", "u\t1 2 3\nv\t2 4\n", {"columns": "user,item", "item_separator": " "}),
        ("a.jsonl", '{"user": "u", "item": [1, 2, 3]}\n{"user": "v", "item": [2, 4]}', {"item_separator": ","}),
    ],
)
def test_lists_of_items(name, text, options):
    Path(name).write_text(text)
    rows = prepared_rows(prepare(name, **options).folder)
    assert sorted(rows["user_id"] + rows["item_id"]) == ["u1", "u2", "u3", "v2", "v4"]


@pytest.mark.parametrize("name", ["v.npz", "ids.npz", "v.pt", "v.csv", "v.parquet", "named.csv"])
def test_each_form_of_vectors(name):
    vectors = item_vectors()
    Path("v.ids").write_text("\n".join(ITEMS), "utf-8")
    np.savez("v.npz", vectors)
    np.savez("ids.npz", item_ids=ITEMS[::-1], audio=vectors[::-1], other=-vectors)
    torch.save(torch.nn.Parameter(torch.tensor(vectors)), "v.pt")
    pd.DataFrame(vectors).add_prefix("d").iloc[:, ::-1].assign(item=ITEMS, price=3, title="a").to_csv("v.csv")
    pd.DataFrame(vectors).rename(columns=str).assign(item=ITEMS).to_parquet("v.parquet")
    pd.DataFrame(vectors, columns=list("abcdefgh")).assign(item=ITEMS).to_csv("named.csv")
    np.testing.assert_array_equal(prepared_vectors(prepare(vectors={"audio": name}).folder, "audio"), vectors)


def test_doubtful_vectors_are_refused():
    torch.save({"vectors": torch.ones(2, 2), "path": Path("a")}, "object.pt")
    np.savez("object.npz", np.array([{}], object))
    np.savez("two.npz", np.ones((2, 2)), np.ones((2, 2)))
    Path("gap.csv").write_text("item,d0,d1,d2\na,1,2,3\n7,1,,3\n")
    Path("two.csv").write_text("item,x0,x1,y0,y1\na,1,2,3,4\n")
    causes = ["more than dense tensors", "plain values", "one dense matrix", "line 3: .*empty cell", "Name the one"]
    for name, cause in zip(["object.pt", "object.npz", "two.npz", "gap.csv", "two.csv"], causes, strict=True):
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            prepare(vectors={"audio": name})


def test_scripts_are_no_text():
    titles = [
        "var start = (new Date()).getTime();\nvar t0=1;",
        "Hat<script>go(1);</script><style>a {}</style>",
        "var x",
    ]
    pd.DataFrame({"item": ITEMS[:3], "title": titles}).to_json("i.jsonl", orient="records", lines=True)
    prepare(items="i.jsonl", text_encoder="tfidf")
    texts = dict(line.split("\t") for line in (SHOP / "shop.item").read_text("utf-8").splitlines())
    assert [texts[item] for item in ITEMS[:3]] == ["", "Hat", "var x"]


def test_lists_are_written_to_parquet_in_batches(monkeypatch):
    monkeypatch.setattr(lists, "_BATCH_ROWS", 4)
    scores = np.array([[2, 1], [3, -np.inf], [5, 4]], np.float32)
    found = lists.Lists("user_id", list("uvw"), list("abc"), np.array([[0, 1], [2, 0], [1, 2]]), scores)
    found.write("a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("a.parquet"), found.to_pandas())
    assert pa.parquet.ParquetFile("a.parquet").num_row_groups == 2


def test_a_key_that_only_late_items_have_reaches_the_catalogue():
    clicks().to_csv("clicks.csv", index=False)
    lines = [f'{{"item_id": "x{n}"}}' for n in range(3000)] + ['{"item_id": "i20", "stock": 3}']
    Path("items.jsonl").write_text("\n".join(lines))
    recbole_mm.prepare("clicks.csv", "late", items="items.jsonl")
    (catalogue,) = Path("dataset/late").glob("*catalogue*")
    assert pd.read_parquet(catalogue).set_index("item_id")["stock"]["i20"] == 3
