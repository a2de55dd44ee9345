"""A dataset that replaces another encodes only what has changed, and keeps its spaces."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catalogue import ITEMS, clicks, item_vectors, prepared_vectors

import recbole_mm
from recbole_mm.io.files import read_yaml, write_yaml
from recbole_mm.io.text_vectors import Tfidf

SHOP = Path("dataset/shop")


def products(seed=0):
    words = np.random.default_rng(seed).integers(0, 300, (len(ITEMS), 5))
    return pd.DataFrame({"item_id": ITEMS, "title": [" ".join(f"w{word}" for word in row) for row in words]})


def prepare(items, rows=None, dataset="shop", **options):
    rows = clicks() if rows is None else rows
    return str(recbole_mm.prepare(rows, dataset, items=items, text_encoder="tfidf", overwrite=True, **options))


def spaces(name="shop"):
    return read_yaml(Path("dataset", name, f"{name}.yaml"))["about"]["spaces"]


def edited():
    items = products()
    items.loc[0, "title"] = items["title"][1]
    items.loc[len(items)] = ["new", items["title"][2] + " " + items["title"][3]]
    return items


@pytest.mark.parametrize("form", ["atomic", "npy"])
def test_only_new_and_changed_texts_are_encoded(monkeypatch, form):
    prepare(products(), vector_format=form)
    space, before = spaces(), prepared_vectors(SHOP, "text")
    encoded, vectors = [], Tfidf.vectors
    monkeypatch.setattr(Tfidf, "vectors", lambda self, texts: encoded.extend(texts) or vectors(self, texts))
    assert "120 items keep their vectors, and 1 are encoded" in prepare(edited(), vector_format=form)
    after = prepared_vectors(SHOP, "text", [*ITEMS, "new"])
    assert spaces() == space and encoded == [edited()["title"].iloc[-1]]
    np.testing.assert_array_equal(after[:-1], before[[1, *range(1, len(ITEMS))]])
    assert set(np.argsort(before @ after[-1])[-2:]) == {2, 3}


def test_a_space_is_named_by_its_fit():
    prepare(products())
    prepare(products(), dataset="twin")
    prepare(edited(), dataset="other")
    assert spaces() == spaces("twin") != spaces("other")
    prepare(edited(), encode_afresh=True)
    assert spaces() == spaces("other")


def test_small_changes_add_up_until_tfidf_is_fitted_afresh():
    items = products()
    prepare(items)
    space = spaces()
    items[:10] = products(1)[:10]
    assert "afresh" not in prepare(items) and spaces() == space
    items[:20] = products(1)[:20]
    assert "fitted afresh, since the training texts have changed by 3" in prepare(items) and spaces() != space


def test_texts_that_are_now_held_out_leave_the_fit():
    rows = clicks().sort_values("timestamp", ignore_index=True)
    rows.loc[790:, "item_id"] = "new"
    prepare(edited(), rows, split="random")
    assert "now held out" in prepare(edited(), rows)


def test_ready_vectors_keep_their_space_while_most_stay():
    def space_with(vectors):
        np.savez("audio.npz", ids=ITEMS, audio=vectors)
        prepare(products(), vectors="audio.npz")
        return spaces()["audio"]

    vectors = item_vectors()
    first = space_with(vectors)
    vectors[:10] += 1
    assert space_with(vectors) == first != space_with(vectors[:, ::-1])


@pytest.mark.parametrize("ending", ["encoding.npz", "text"])
def test_a_damaged_or_edited_file_is_not_reused(ending):
    prepare(products())
    before, path = prepared_vectors(SHOP, "text"), SHOP / f"shop.{ending}"
    path.write_bytes(path.read_bytes().replace(b"0.1", b"0.2") if ending == "text" else b"damaged")
    prepare(products())
    np.testing.assert_array_equal(prepared_vectors(SHOP, "text"), before)


def test_a_dataset_of_format_two_is_replaced():
    prepare(products())
    settings = read_yaml(SHOP / "shop.yaml")
    space = settings["about"].pop("spaces")
    settings["about"].update(format=2, written=[name for name in settings["about"]["written"] if "npz" not in name])
    write_yaml(SHOP / "shop.yaml", settings)
    (SHOP / "shop.encoding.npz").unlink()
    prepare(products())
    assert spaces() == space


def test_an_erased_person_is_in_no_file():
    rows = clicks().replace("u20", "ann@example.com")
    prepare(products(), rows)
    prepare(products(), rows[rows["user_id"] != "ann@example.com"])
    for path in Path("dataset").rglob("*.*"):
        content = pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else path.read_bytes()
        assert b"ann@" not in content
