"""Each reader returns what was written, however it was saved, or names the file and the line."""

import csv
import gzip
import io
import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catalogue import ids, seeded
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from recbole_mm.errors import UserError
from recbole_mm.io.atomic import Dialect, read_vectors
from recbole_mm.io.layouts import read_interactions
from recbole_mm.io.modality_files import ModalityFiles
from recbole_mm.io.tables import columns, compression, delimited
from recbole_mm.io.tables.cells import CellError, parse_numbers, parse_times
from recbole_mm.io.tables.matching import match_ids
from recbole_mm.io.text_vectors import tfidf_vectors
from recbole_mm.preparation.formats.opener import Opener
from recbole_mm.preparation.importers.interactions import ROLES, open_interactions, parse_rows, read_cells
from recbole_mm.preparation.importers.item_rows import ItemTables
from recbole_mm.preparation.importers.items import read_texts
from recbole_mm.preparation.importers.vectors import read_file

pairs = st.lists(st.tuples(ids, ids), min_size=1, max_size=8)
savings = st.fixed_dictionaries(
    {name: st.booleans() for name in ("bom", "upper", "trailing", "gaps", "title", "unfinished")}
    | {"newline": st.sampled_from(["\n", "\r\n", "\r"]), "separator": st.sampled_from("\t,;|")}
)
matrices = (
    arrays(
        np.float32, st.tuples(st.integers(1, 5), st.integers(2, 4)), elements=st.floats(-(2.0**40), 2.0**40, width=32)
    )
    .map(lambda matrix: matrix * (abs(matrix) > 1e-12))
    .filter(np.any)
)
TABLES = ItemTables(Opener(), None, "item_id")


def save(path, header, rows, bom, upper, trailing, gaps, title, unfinished, newline, separator):
    lines = [["My export"], []] * title + [[name.upper() if upper else name for name in header]]
    for row in rows:
        lines += [list(row)] + [[], [""] * len(header)] * gaps
    lines = [line + [""] * trailing if line else line for line in lines]
    if separator == "\t":
        text = "".join("\t".join(line) + newline for line in lines)
    else:
        csv.writer(buffer := io.StringIO(), delimiter=separator, lineterminator=newline).writerows(lines)
        text = buffer.getvalue()
    data = ("\ufeff" * bom + (text.removesuffix(newline) if unfinished else text)).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def rows_of(path, **chosen):
    table, columns = open_interactions(Path(path), Opener(), dict.fromkeys(ROLES) | chosen, None)
    return parse_rows(table, read_cells(table, list(columns.values())), columns).reset_index(drop=True)


def pairs_of(path):
    rows = rows_of(path)
    return list(zip(rows["user"], rows["item"], strict=True))


def column(*cells):
    return pd.Series(cells, range(2, len(cells) + 2), "string[pyarrow]", "column")


@seeded
@given(pairs, savings, st.sampled_from(["a.csv", "a.txt.gz"]), st.sampled_from([1, 20, 1000]))
def test_delimited_text(monkeypatch, rows, saving, name, chunk):
    monkeypatch.setattr(delimited, "_CHUNK_CHARACTERS", chunk)
    assert pairs_of(save(Path(name), ["user_id", "item_id"], rows, **saving)) == rows


@seeded
@given(pairs, savings)
def test_atomic_interactions(rows, saving):
    save(Path("d/d.inter"), ["user_id:token", "item_id:token"], rows, **saving)
    assert list(read_interactions(Path("d"), Dialect(), None).itertuples(index=False, name=None)) == rows


@seeded
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 2)), min_size=1), savings)
def test_mmrec_interactions(rows, saving):
    save(Path("d/d.inter"), ["userID", "itemID", "x_label"], [map(str, row) for row in rows], **saving)
    assert list(read_interactions(Path("d"), Dialect(), None).astype(int).itertuples(index=False, name=None)) == rows


@seeded
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=1), st.sampled_from(["\n", "\r\n"]))
def test_disencdr_interactions(rows, newline):
    Path("d").mkdir(exist_ok=True)
    for name, part in (("train", rows), ("test", [rows[0], (100, 0)])):
        Path(f"d/{name}.txt").write_bytes("".join(f"{user}\t{item}\t1{newline}" for user, item in part).encode())
    found = read_interactions(Path("d"), Dialect(), None).astype(int).itertuples(index=False, name=None)
    assert list(found) == [*((*row, 0) for row in rows), (*rows[0], 2)]


@seeded
@given(pairs, st.sampled_from(["jsonl", "ascii", "array", "literal", "parquet", "categories"]))
def test_records(rows, form):
    records = [{"reviewerID": user, "asin": item, "other": [1, {"a": None}]} for user, item in rows]
    path = Path("a.parquet" if form in ("parquet", "categories") else "a.json")
    if path.suffix == ".parquet":
        pd.DataFrame(rows, columns=["userID", "itemID"], dtype="category" if form == "categories" else None).to_parquet(
            path
        )
    elif form == "array":
        path.write_text(json.dumps(records, indent=1), "utf-8")
    else:
        lines = (repr(row) if form == "literal" else json.dumps(row, ensure_ascii=form == "ascii") for row in records)
        path.write_text("\n\n".join(lines), "utf-8-sig")
    assert pairs_of(path) == rows


@seeded
@given(st.lists(st.dictionaries(ids, st.lists(st.integers(0, 99), min_size=1), min_size=1), min_size=3, max_size=3))
def test_lattice_splits(parts):
    for name, lists in zip(["train", "val", "test"], parts, strict=True):
        Path(f"{name}.json").write_text(json.dumps(lists))
    expected = [(user, str(item), part) for part in range(3) for user, items in parts[part].items() for item in items]
    assert list(rows_of(".").itertuples(index=False, name=None)) == expected


def test_numbers_as_ids_keep_their_spelling():
    Path("a.jsonl").write_text('{"user": 1e3, "item": 12345678901234567890123}\n{"user": 1000, "item": 1.50}')
    assert pairs_of("a.jsonl") == [("1e3", "12345678901234567890123"), ("1000", "1.50")]
    pd.DataFrame({"user": [1e15, 2.0], "item": [2**62 + 1, 3]}).to_parquet("a.parquet")
    assert pairs_of("a.parquet") == [("1000000000000000", str(2**62 + 1)), ("2", "3")]


def test_python_literals_are_never_run():
    Path("a.json").write_text("{'user': 'a', 'item': open('made', 'w').name}")
    with pytest.raises(UserError, match="a.json, line 1"):
        rows_of("a.json")
    assert not Path("made").exists()


@seeded
@given(matrices, st.data(), savings, st.sampled_from(["atomic", "item", "npy"]))
def test_modality_files(monkeypatch, tmp_path_factory, matrix, data, saving, form):
    monkeypatch.setattr(delimited, "_CHUNK_CHARACTERS", data.draw(st.sampled_from([1, 1000])))
    items = data.draw(st.lists(ids, min_size=len(matrix), max_size=len(matrix), unique=True))
    folder = tmp_path_factory.mktemp("modality") / "d"
    if form == "npy":
        folder.mkdir()
        np.save(folder / "d.audio.npy", matrix.astype(">f8" if saving["upper"] else "f4", order="F"))
        (folder / "d.audio.ids").write_bytes(("\ufeff" * saving["bom"] + saving["newline"].join(items)).encode())
    else:
        rows = [(item, " ".join(map(str, row))) for item, row in zip(items, matrix, strict=True)]
        save(folder / ("d.item" if form == "item" else "d.audio"), ["item_id:token", "audio:float_seq"], rows, **saving)
    vectors = ModalityFiles(folder, Dialect(), pd.Index(["[PAD]", "no vector", *items[::-1]]), {}).read("audio").vectors
    assert not vectors[:2].any()
    np.testing.assert_array_equal(vectors[2:], matrix[::-1])


@seeded
@given(st.permutations(["007", "NA", '"a"', "商品"]), savings)
def test_neighbour_lists(items, saving):
    rows = [(item, f"{items[place - 1]} gone {items[place - 2]}") for place, item in enumerate(items)]
    save(Path("d/d.image"), ["item_id:token", "image:token_seq"], rows, **saving)
    lists = ModalityFiles(Path("d"), Dialect(), pd.Index(["[PAD]", *items]), {}).read("image").neighbours
    assert lists.tolist() == [[0, 0], [4, 3], [1, 4], [2, 1], [3, 2]]


@seeded
@given(matrices, st.sampled_from(["parquet", "jsonl", "brackets", "spaces", "ids.npy", "ids.csv"]))
def test_ready_vectors(matrix, form):
    items, id_path = [f"0{number}" for number in range(len(matrix))], None
    frame = pd.DataFrame({"id": items, "title": "Route 66", "price": 1.5, "embedding": matrix.tolist()})
    if form == "parquet":
        frame.to_parquet(path := Path("v.parquet"))
    elif form == "jsonl":
        (path := Path("v.jsonl")).write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    elif form.startswith("ids"):
        np.save(path := Path("v.npy"), matrix)
        np.save("ids.npy", items)
        frame.to_csv("ids.csv", index=False)
        id_path = Path(form)
    else:
        spaced = frame.assign(embedding=[" ".join(map(str, row)) for row in matrix])
        (frame if form == "brackets" else spaced).to_csv(path := Path("v.csv"))
    vectors = read_file("audio", path, id_path, TABLES, pd.Index(["[PAD]", *items[::-1]]))
    np.testing.assert_array_equal(vectors[1:], matrix[::-1])


@seeded
@given(st.dictionaries(ids, st.text('ab ,;"\n', max_size=8).map("x{}".format), min_size=1), st.integers(1, 30))
def test_item_texts(monkeypatch, titles, chunk):
    monkeypatch.setattr(delimited, "_CHUNK_CHARACTERS", chunk)
    pd.DataFrame({"item_id": list(titles), "title": list(titles.values())}).to_csv("items.csv", index=False)
    texts = read_texts(*TABLES.open(Path("items.csv")), ["title"], pd.Index(["[PAD]", *titles]))
    assert texts == ["", *(" ".join(title.split()) for title in titles.values())]


@seeded
@given(st.lists(st.text("abc 1,", max_size=6), min_size=1, max_size=8))
def test_tfidf_gives_equal_texts_one_vector_and_empty_ones_none(texts):
    vectors = tfidf_vectors([*texts, texts[0], ""])
    assert vectors[: len(texts)].any(axis=1).tolist() == [bool(text.strip(" ,")) for text in texts]
    assert (vectors[0] == vectors[-2]).all() and not vectors[-1].any()


@seeded
@given(
    st.lists(st.datetimes(datetime(1971, 1, 1), datetime(2060, 1, 1)), max_size=5),
    st.sampled_from(
        [
            *(
                "%Y-%m-%dT%H:%M:%S.%fZ",
                "%Y-%m-%d %H:%M:%S",
                "%Y/%m/%d %H:%M:%S",
                "%d/%m/%Y %H:%M:%S",
                "%d.%m.%Y %H:%M:%S",
                "%m/%d/%y %H:%M:%S",
            ),
            *("%m/%d/%Y %I:%M:%S %p", "%d-%b-%Y %H:%M:%S", "%B %d, %Y %H:%M:%S", "%a, %d %b %Y %H:%M:%S GMT"),
        ]
    ),
)
def test_dates(moments, form):
    moments = [moment.replace(tzinfo=UTC) for moment in [*moments, datetime(2024, 1, 31)]]
    expected = [(moment if "%f" in form else moment.replace(microsecond=0)).timestamp() for moment in moments]
    assert parse_times(column(*(moment.strftime(form) for moment in moments))).tolist() == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1700000000123456789", "1700000000123456790"], [1700000000123456789, 1700000000123456790]),
        (["1970-01-01 00:00:01.000000001", "1970-01-01"], [1_000_000_001, 0]),
        (["1970-01-01T02:00:00+02:00", "1970-01-02", "Jan 1 1970 03:00 GMT+0200"], [0, 86400, 3600]),
        (["881,250,949", "5"], [881250949, 5]),
        (["02.01.1970"], [86400]),
        (["70/01/02", "70/01/01"], [86400, 0]),
        (["02/01/70", "13/01/70"], [86400, 12 * 86400]),
        (["02-Jan-99"], [915235200]),
    ],
)
def test_times_keep_their_precision(cells, expected):
    assert parse_times(column(*cells)).tolist() == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2024", "03/04/2024"], "day or the month"),
        (["13/02/2024", "02/13/2024"], "day first in some"),
        (["24/01/31", "24/02/01"], "the year .*--time_format"),
        (["31.01.24 10:00", "01.02.24 10:00"], "the year .*--time_format"),
        (["24-1-31"], "the year .*--time_format"),
        (["24-Jan-31", "24-Feb-01"], "the day or the year .*--time_format"),
        (["2024-01-01", "10:30"], "needs a date"),
        (["Jan 5"], "needs a date"),
        (["2024-02-30"], "needs a date"),
        (["2024-13-01"], "needs a date"),
        (["2024-01-01 10:00 EST"], "time zone|needs a date"),
        (["1700000000", "2024-01-01"], "finite number"),
    ],
)
def test_doubtful_dates_are_refused(cells, cause):
    with pytest.raises(CellError, match=cause):
        parse_times(column(*cells))


@seeded
@given(st.lists(st.integers(-(10**8), 10**8), max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers(cents, marks):
    values = [cent / 100 for cent in [*cents, 450]]
    cells = [f"{value:+,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    assert parse_numbers(column(*cells)).tolist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,rating\na,b,1\nc,d\n", "line 3: fewer cells"),
        ("Title\n\nuser,item\na,b\n\nc,d,e\n", "line 6: more cells"),
        ('user,item,note\na,b,"two\nlines"\nc,[PAD],x\n', "line 4: RecBole reserves"),
        ('user,item\na,b\n"c,d\ne,f\n', "line 3: a stray quote"),
        ('user,item\n"a,b\nc",d\n', "line 2: an id holds"),
        ("user,item\na,[PAD]\n", "line 2: RecBole reserves"),
        ("user,item,rating\na,b,inf\n", "line 2: rating needs a finite number: 'inf'"),
        ("user;item;rating\na;b;1,234\n", "line 2: rating has a comma"),
        ("user,item,split\na,b,train\na,c,later\n", "line 3: split must be"),
        ("user,item,date\na,b,01/02/2024\n", "line 2: date may have the day or the month"),
        ("uid,customer_id,item\na,b,c\n", "Choose one with --user_column"),
        ("user,item\na,1\nb,2\nc,1.0\n", "line 4: item has '1' in a second spelling.*'1.0'"),
        ("user,item\na,1\n9.78031E+12,2\n", "line 3: user was stored as a number"),
        ("user,item,date\na,b,31012024\na,c,1022024\n", "line 2: date may hold dates.*--time_format"),
        ("user,item,date\na,b,240131\na,c,240201\n", "line 2: date may hold dates.*--time_format"),
        ("user,item\na,1 2 3\na,2 4\n", "line 2: the cells of item hold lists"),
        ("user,item\na,hat|cap\nb,cap|sock\n", "line 2: the cells of item hold lists"),
        ("1,2,5\n", "--columns"),
        ("user,item\n", "no rows"),
        ("", "empty"),
    ],
)
def test_faults_name_their_line(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(UserError, match=f"a.csv.*{message}"):
        rows_of("a.csv")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a\t1 2\nb\t1\n", "line 3: audio needs 2 numbers"),
        ("a\t1 2\nb\t1 nan\n", "line 3: audio needs a finite number"),
        ("a\t1 2\nb\t1 1e99\n", "line 3: audio needs a finite number"),
        ("a\t1,5 2,5\n", "line 2: audio needs a finite number"),
        ("a\t1 2\nb\t3 4\na\t1 3\n", "line 4: item 'a' differs from line 2"),
        ("x\t1 2\n", "no item id in common"),
    ],
)
def test_faulty_vectors(rows, message):
    Path("d").mkdir()
    Path("d/d.audio").write_text(f"item_id:token\taudio:float_seq\n{rows}")
    items = pd.Index(["[PAD]", "a", "b"])
    with pytest.raises(UserError, match=f"d.audio.*{message}"):
        ModalityFiles(Path("d"), Dialect(), items, {}).read("audio")
    with pytest.raises(UserError, match=f"d.audio.*{message}"):
        read_file("audio", Path("d/d.audio"), None, TABLES, items)


def test_quotes_in_tab_separated_text_stay_unless_a_writer_doubled_them():
    Path("a.tsv").write_text('user\titem\n"a"\t"12"" plate"\n"b\tc"\n')
    assert pairs_of("a.tsv") == [('"a"', '12" plate'), ('"b', 'c"')]


def test_an_accent_matches_in_either_form_and_the_exact_one_wins():
    items = pd.Index(["[PAD]", "caf\u00e9", "the\u0301"])
    assert match_ids(items, ["th\u00e9", "cafe\u0301", "\u00e9"]).tolist() == [2, 1, 0]
    assert match_ids(items, ["cafe\u0301", "caf\u00e9"]).tolist() == [0, 1]


def test_tfidf_finds_words_in_other_scripts():
    vectors = tfidf_vectors(["红色帽子", "蓝色帽子", "किताब", "कुत्ता", "caf\u00e9", "CAFE\u0301"])
    assert vectors[0] @ vectors[1] > 0.5 and vectors[2] @ vectors[3] == 0 and vectors[4] @ vectors[5] > 0.99


def test_atomic_timestamps_may_be_dates():
    Path("d").mkdir()
    Path("d/d.inter").write_text("user_id:token;item_id:token;timestamp:float;note\na;b;13/01/1970 00:01;fine\n")
    assert read_interactions(Path("d"), Dialect(), None)["timestamp"].tolist() == [12 * 86400 + 60]


def test_vectors_of_all_items_of_a_file():
    Path("new.audio").write_text("item_id:token\taudio:float_seq\nb\t1 2\nc\t\na\t3 4\nb\t1 2\n")
    ids, vectors = read_vectors(Dialect().open(Path("new.audio"), "item_id"), "audio", Dialect())
    assert (ids, vectors.tolist()) == (["b", "a"], [[1, 2], [3, 4]])


def test_two_stray_quotes_do_not_swallow_an_item():
    Path("items.csv").write_text('item_id,title\na,"Best of\nb,Pizza 12"\n')
    with pytest.raises(UserError, match="line 2: a stray quote makes the row of item 'b'"):
        read_texts(*TABLES.open(Path("items.csv")), ["title"], pd.Index(["[PAD]", "a", "b"]))


@seeded
@given(
    st.sampled_from(["a.csv", "a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.csv.zip", "a.jsonl", "a.parquet", "a.xlsx"]),
    st.data(),
)
def test_a_damaged_file_is_read_or_refused(name, data):
    frame = pd.DataFrame({"user": ["a", 'b"'], "item": [1, 2], "rating": [1.5, 2], "date": ["2024-01-31"] * 2})
    writers = {"a.jsonl": lambda path: frame.to_json(path, orient="records", lines=True), "a.parquet": frame.to_parquet}
    (writers | {"a.xlsx": frame.to_excel}).get(name, frame.to_csv)(name)
    whole = Path(name).read_bytes()
    start = data.draw(st.integers(0, 1000)) * len(whole) // 1000  # a workbook's size varies with the clock
    Path(name).write_bytes(
        whole[:start] + data.draw(st.binary(max_size=3)) + whole[start + data.draw(st.integers(0, 50)) :]
    )
    try:
        assert 1 <= len(rows_of(name)) <= 2
    except UserError as error:
        assert name in str(error)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_LINE", "MAX_ID"])
def test_limits(monkeypatch, limit):
    Path("a.csv").write_text("user,item\naa,bb\ncc,dd\n")
    monkeypatch.setattr(compression if limit == "MAX_BYTES" else columns, limit, 1)
    with pytest.raises(UserError, match="limit of"):
        rows_of("a.csv")
