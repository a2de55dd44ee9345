"""The silent faults of stock RecBole's data handling, none of which may happen here."""

import numpy as np
import planted
import pytest
from recbole.quick_start import load_data_and_model

import recbole_mm
from recbole_mm import UserError
from recbole_mm.config.entry import UserConfig
from recbole_mm.datasets.two_domains import open_dataset

HEADER = ["user_id:token", "item_id:token"]


@pytest.fixture
def folder(tmp_path):
    return planted.atomic(tmp_path, "d", n_users=20, n_items=40, per_user=10, widths={})


@pytest.fixture
def load(tmp_path):
    return lambda **settings: open_dataset(
        UserConfig("FREEDOM", "d", config_dict={"data_path": str(tmp_path), **settings})
    )


def test_features_never_change_users_items_or_split(folder, load):
    before = load().fingerprint()
    planted.write_vectors(folder / "d.image", "image", ["i3", "stranger"], [[1, 2], [3, 4]])
    planted.write_rows(folder / "d.item", ["item_id:token", "text:float_seq"], [("i4", "5 6"), ("other", "7 8")])
    dataset = load(modalities=["image", "text"], additional_feat_suffix="image")
    assert dataset.fingerprint() == before
    assert set(dataset.build()[0][:1].columns) == {"user_id", "item_id"}
    for name, item, vector in (("image", "i3", [1, 2]), ("text", "i4", [5, 6])):
        vectors = dataset.modalities()[name].vectors
        assert vectors[dataset.token2id("item_id", item)].tolist() == vector
        assert vectors.any(axis=1).sum() == 1


def test_each_form_of_a_modality_gives_the_same_vectors(folder, load):
    ids, vectors = [f"i{n}" for n in reversed(range(40))], np.arange(120.0).reshape(40, 3)
    planted.write_vectors(folder / "d.plain", "plain", ids, vectors)
    np.save(folder / "d.twin.npy", vectors)
    (folder / "d.twin.ids").write_text("\n".join(ids))
    modalities = load().modalities()
    assert np.array_equal(modalities["plain"].vectors, modalities["twin"].vectors)


def test_listed_neighbours_lose_the_items_that_the_dataset_lacks(folder, load):
    planted.write_rows(folder / "d.audio", ["item_id:token", "audio:token_seq"], [("i1", "i1 gone i7 i2")])
    dataset = load()
    _, neighbours = dataset.item_neighbours("audio", 2)
    assert dataset.id2token("item_id", neighbours[dataset.token2id("item_id", "i1")].numpy()).tolist() == ["i1", "i7"]


def test_text_columns_become_modalities(folder, load):
    rows = [(f"i{n}", f'{("red", "blue")[n % 2]} "shoe' if n < 30 else "") for n in range(40)]
    planted.write_rows(folder / "d.item", ["item_id:token", "title:token_seq"], rows)
    dataset = load(modalities="title")
    _, neighbours = dataset.item_neighbours("title", 5)
    for item, row in zip(dataset.id_maps()["items"][1:], neighbours[1:].numpy(), strict=True):
        colours = {int(other[1:]) % 2 for other in dataset.id2token("item_id", row[row > 0])}
        assert colours == ({int(item[1:]) % 2} if int(item[1:]) < 30 else set())


def test_the_graph_cache_follows_content_and_settings(folder, load, monkeypatch):
    searches, search = [], recbole_mm.ops.nearest_neighbours
    monkeypatch.setattr(recbole_mm.ops, "nearest_neighbours", lambda *args: searches.append(1) or search(*args))
    for seed, k, expected in ((0, 5, 1), (0, 5, 1), (0, 6, 2), (1, 5, 3)):
        vectors = np.random.default_rng(seed).random((40, 4))
        planted.write_vectors(folder / "d.image", "image", [f"i{n}" for n in range(40)], vectors)
        load().item_neighbours("image", k)
        assert len(searches) == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("i1", "1 2"), ("i2", "1")], "d.image, line 3"),
        ([("i1", "1 2"), ("i2", "1 2 3")], "d.image, line 3"),
        ([("i1", "1 2"), ("i2", "nan 2")], "d.image, line 3"),
        ([("i1", "1 2"), ("i2", "one 2")], "d.image, line 3"),
        ([("i1", "1 2"), ("i1", "1 3")], "d.image, line 3"),
        ([("x", "1 2")], "no item id in common"),
    ],
)
def test_bad_feature_rows_are_errors(folder, load, rows, message):
    planted.write_rows(folder / "d.image", ["item_id:token", "image:float_seq"], rows)
    with pytest.raises(UserError, match=message):
        load().modalities()


def test_ids_are_opaque_text(folder, load):
    ids = ["NA", "null", "None", '"a"', "a", "007", "7", "1e3", "鞋"]
    planted.write_rows(folder / "d.inter", HEADER, [(user, item, "") for user in ids for item in ids])
    assert load().id_maps() == {"users": ["[PAD]", *ids], "items": ["[PAD]", *ids]}


def test_repeated_interactions_do_not_leak(folder, load):
    before = load().fingerprint()
    text = (folder / "d.inter").read_text()
    (folder / "d.inter").write_text(text + text.partition("\n")[2])
    assert load().fingerprint() == before


def test_a_row_repeated_across_given_splits_stays_in_training(folder, load):
    (folder / "d.inter").unlink()
    for phase, items in (("train", "ab"), ("valid", "c"), ("test", "ad")):
        planted.write_rows(folder / f"d.{phase}.inter", HEADER, [("u", item) for item in items])
    assert load().counts() == {"users": 1, "items": 4, "train": 2, "valid": 1, "test": 1}


def test_events_seconds_apart_are_split_in_order(folder, load):
    rows = [("u", f"i{n}", 1_700_000_000 + n) for n in reversed(range(10))]
    planted.write_rows(folder / "d.inter", [*HEADER, "timestamp:float"], rows)
    dataset = load(eval_args={"order": "TO"})
    assert [dataset.id2token("item_id", int(part.inter_feat["item_id"])) for part in dataset.build()[1:]] == [
        "i8",
        "i9",
    ]


def test_recboles_filters_apply(folder, load):
    planted.write_rows(folder / "d.item", ["item_id:token", "price:float"], [(f"i{n}", n) for n in range(40)])
    dataset = load(val_interval={"price": "[0,20)"}, user_inter_num_interval="[5,inf)")
    assert dataset.counts()["items"] == 20
    assert set(dataset.build()[0][:1].columns) == {"user_id", "item_id"}


def test_an_empty_split_is_an_error(folder, load):
    planted.write_rows(folder / "d.inter", HEADER, [(n, n) for n in range(9)])
    with pytest.raises(UserError, match="valid split of d is empty"):
        load().build()


@pytest.mark.parametrize(("side", "shift"), [("first", 1), ("last", 0)])
def test_a_matrix_with_a_row_too_many_is_refused_until_its_place_is_given(folder, load, side, shift):
    planted.mmrec(folder.parent, "d")
    np.save(folder / "text_feat.npy", matrix := np.arange(1.0, 203).reshape(101, 2))
    with pytest.raises(UserError, match="has 101 rows, and the items are 0 to 99"):
        load().modalities()
    dataset = load(extra_feature_rows=side)
    assert np.array_equal(dataset.modalities()["text"].vectors[dataset.token2id("item_id", "7")], matrix[7 + shift])


def test_a_filter_leaves_no_row_too_many(folder, load):
    planted.mmrec(folder.parent, "d")
    assert len(load(item_inter_num_interval="[15,inf)").modalities()["text"].vectors) < 50


def test_a_checkpoint_refuses_reordered_rows(folder):
    recbole_mm.run("BPR", "d", config_dict={"data_path": str(folder.parent), "epochs": 1}, output_dir="run")
    header, *lines = (folder / "d.inter").read_text().splitlines()
    (folder / "d.inter").write_text("\n".join([header, *reversed(lines)]))
    with pytest.raises(UserError, match="not those that the checkpoint was trained on"):
        load_data_and_model("run/best.pt")
