"""Pictures and pretrained encoders, on tiny models with random weights in local folders."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from catalogue import WORDS, prepared_vectors, seeded
from hypothesis import given
from hypothesis import strategies as st

import recbole_mm
from recbole_mm import UserError
from recbole_mm.io.files import read_yaml
from recbole_mm.preparation import encoders
from recbole_mm.preparation.importers import images

Image = pytest.importorskip("PIL.Image")
transformers = pytest.importorskip("transformers")
pytest.importorskip("sentence_transformers")

CPU = torch.device("cpu")
TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
VISION = {**TINY, "image_size": 8, "patch_size": 4}
ITEMS = [f"{number:03}" for number in range(20)]


def vision_model(folder="vision", kind="classifier"):
    torch.manual_seed(0)
    if kind == "clip":
        model = transformers.CLIPModel(
            transformers.CLIPConfig(text_config=TINY, vision_config=VISION, projection_dim=6)
        )
    else:
        model = transformers.ViTForImageClassification(transformers.ViTConfig(**VISION))
    model.save_pretrained(folder)
    Path(folder, "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 8}')
    return folder


def text_model(folder="text"):
    torch.manual_seed(0)
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **TINY)).save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


def pictures(count):
    Path("pictures").mkdir()
    paths = [Path(f"pictures/{item}.png") for item in ITEMS[:count]]
    for number, path in enumerate(paths):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (12, 9, 3), np.uint8)).save(path)
    return paths


def prepare(**options):
    pd.DataFrame([(user, item) for user in "abc" for item in ITEMS], columns=["user", "item"]).to_csv("clicks.csv")
    return recbole_mm.prepare("clicks.csv", "shop", **options).domains["shop"].modalities


def test_missing_corrupt_and_placeholder_pictures_have_no_vector():
    paths = pictures(18)
    paths[4].write_bytes(paths[4].read_bytes()[:100])
    paths[5].write_text("<html>Not found</html>")
    for path in paths[7:]:
        shutil.copy(paths[6], path)
    found = prepare(images="pictures", image_encoder=vision_model())
    assert found["image"].holes == {"no picture": 2, "corrupt": 2, "placeholder": 12}
    vectors = prepared_vectors(Path("dataset/shop"), "image", ITEMS)
    assert not vectors[4:].any()
    np.testing.assert_allclose(vectors[:4], encoders.encode_images(paths[:4], "vision", CPU, 1), atol=1e-5)


@pytest.mark.parametrize(("kind", "width"), [("classifier", 8), ("clip", 6)])
def test_picture_vectors_come_from_trained_weights_only(monkeypatch, kind, width):
    paths, model, results = pictures(2), vision_model(kind=kind), []
    for seed in (1, 2):
        monkeypatch.setenv("RECBOLE_MM_CACHE", f"cache{seed}")
        torch.manual_seed(seed)
        results.append(encoders.encode_images(paths, model, CPU, 2))
    assert results[0].shape == (2, width)
    np.testing.assert_array_equal(*results)


def test_encoding_resumes_and_notices_a_changed_picture(monkeypatch):
    paths, model, loaded = pictures(6), vision_model(), []

    def load(path):
        loaded.append(path)
        if len(loaded) == 5:
            raise KeyboardInterrupt
        return images.load_image(path)

    monkeypatch.setattr(encoders, "_IMAGES_PER_BLOCK", 2)
    monkeypatch.setattr(encoders, "load_image", load)
    with pytest.raises(KeyboardInterrupt):
        encoders.encode_images(paths, model, CPU, 2)
    before = encoders.encode_images(paths, model, CPU, 2)
    assert loaded[5:] == paths[4:]

    shutil.copy(paths[5], paths[0])
    np.testing.assert_allclose(encoders.encode_images(paths, model, CPU, 2), before[[5, 1, 2, 3, 4, 5]], atol=1e-5)


def test_each_item_gets_the_vector_of_its_text():
    from sentence_transformers import SentenceTransformer

    titles = ["", *(" ".join(WORDS[: number % 8 + 1]) for number in range(19))]
    pd.DataFrame({"item": ITEMS, "title": titles}).iloc[::-1].to_csv("items.csv")
    assert prepare(items="items.csv", text_encoder=text_model())["text"].holes == {"no text": 1}
    vectors = prepared_vectors(Path("dataset/shop"), "text", ITEMS)
    expected = SentenceTransformer("text", device="cpu").encode(titles[1:], normalize_embeddings=True)
    np.testing.assert_allclose(vectors[1:], expected, atol=1e-5)
    assert not vectors[0].any()


def test_a_folder_that_is_no_vision_model_is_refused():
    pictures(2)
    with pytest.raises(UserError, match="--image_encoder=text cannot be loaded"):
        prepare(images="pictures", image_encoder=text_model())


@pytest.mark.parametrize("side", [8001, 20_000])
def test_an_oversized_picture_is_refused_from_its_header(side):
    Image.new("1", (8, 8)).save("000.bmp")
    header = bytearray(Path("000.bmp").read_bytes())
    header[18:26] = side.to_bytes(4, "little") * 2
    Path("000.bmp").write_bytes(header)
    with pytest.raises(UserError, match="000.bmp is past the limit"):
        prepare(images=".")


def test_pictures_must_match_ids_one_to_one():
    paths = pictures(2)
    with pytest.raises(UserError, match="no item id in common"):
        images.find_images(Path("pictures"), pd.Index(["[PAD]", "0", "1"]))
    shutil.copy(paths[1], "pictures/000.JPG")
    with pytest.raises(UserError, match="different pictures of item '000'"):
        images.find_images(Path("pictures"), pd.Index(["[PAD]", "000"]))


@seeded
@given(
    st.integers(0, 255),
    st.sampled_from(["L.png", "P.gif", "RGBA.png", "LA.png", "I;16.png", "CMYK.jpg", "RGB.webp", "RGB.bmp", "L.tiff"]),
)
def test_every_kind_of_picture_loads_as_its_colour(grey, kind):
    mode, suffix = kind.split(".")
    source = Image.new(mode, (4, 3), grey * 256) if mode == "I;16" else Image.new("L", (4, 3), grey).convert(mode)
    source.save(f"a.{suffix}")
    np.testing.assert_allclose(images.load_image(Path(f"a.{suffix}")), np.full((3, 4, 3), grey), atol=3)


def test_pictures_are_turned_upright_and_put_on_white():
    exif = Image.Exif()
    exif[274] = 6  # orientation
    Image.new("RGBA", (4, 2)).save("a.png", exif=exif)
    np.testing.assert_array_equal(images.load_image(Path("a.png")), np.full((4, 2, 3), 255))


def test_items_after_the_cut_share_no_batch_with_those_of_training(monkeypatch):
    pictures(20)
    pd.DataFrame({"item": ITEMS, "title": ["red " * (number + 1) for number in range(20)]}).to_csv("items.csv")
    blocks, cached = [], encoders.cached
    monkeypatch.setattr(encoders, "cached", lambda *given: blocks.append(given[1][1:]) or cached(*given))
    log = pd.DataFrame({"user": "a", "item": ITEMS[::-1], "time": range(20)})
    models = {"image_encoder": vision_model(), "text_encoder": text_model()}
    recbole_mm.prepare(log, "shop", items="items.csv", images="pictures", **models)
    assert list(map(len, blocks)) == [16, 4, 16, 4]
    assert [len(text.split()) for text in blocks[1]] == [4, 3, 2, 1] and [path.stem for path in blocks[3]] == ITEMS[:4]
    expected = encoders.encode_images([Path("pictures/000.png")], "vision", CPU, 1)
    np.testing.assert_allclose(prepared_vectors(Path("dataset/shop"), "image", ITEMS)[:1], expected, atol=1e-5)


def test_overwriting_encodes_only_what_has_changed(monkeypatch):
    paths = pictures(20)
    items = pd.DataFrame({"item": ITEMS, "title": ["red " * (number + 1) for number in range(20)]})
    options = {"images": "pictures", "image_encoder": vision_model(), "text_encoder": text_model(), "overwrite": True}
    config = Path("dataset/shop/shop.yaml")
    prepare(items=items, **options)
    spaces, before = read_yaml(config)["about"]["spaces"], prepared_vectors(config.parent, "image", ITEMS)

    items.loc[3, "title"] = "blue"
    Image.new("RGB", (9, 9), "red").save(paths[5])
    blocks, cached = [], encoders.cached
    monkeypatch.setattr(encoders, "cached", lambda *given: blocks.append(given[1][1:]) or cached(*given))
    prepare(items=items, **options)
    assert blocks == [("blue",), (paths[5],)] and read_yaml(config)["about"]["spaces"] == spaces
    assert np.flatnonzero((prepared_vectors(config.parent, "image", ITEMS) != before).any(axis=1)).tolist() == [5]

    prepare(items=items, **options | {"image_encoder": vision_model("other", "clip")})
    changed = read_yaml(config)["about"]["spaces"]
    assert changed["text"] == spaces["text"] and changed["image"] != spaces["image"]


def test_new_rows_and_pictures_are_encoded_as_prepare_encoded_the_rest(monkeypatch):
    paths, titles = pictures(20), [f"{WORDS[n % len(WORDS)]} {WORDS[n // 3 % len(WORDS)]}" for n in range(20)]
    pd.DataFrame({"item": ITEMS, "title": titles}).to_csv("items.csv", index=False)
    prepare(items="items.csv", images="pictures", text_encoder=text_model(), image_encoder=vision_model())
    run = recbole_mm.run("FREEDOM", "shop", config_dict={"epochs": 1, "topk": [1], "knn_k": 2})["output_dir"]
    ready = {name: {"new": prepared_vectors(Path("dataset/shop"), name, ITEMS)[3]} for name in ("text", "image")}
    Path("elsewhere/photos").mkdir(parents=True)
    shutil.copy(paths[3], "elsewhere/photos/new.png")
    Path("elsewhere/more.csv").write_text(f"item,title\nnew,<b>{titles[3]}</b>\n")
    recommender = recbole_mm.Recommender(Path(run).absolute())
    monkeypatch.chdir("elsewhere")
    found, expected = recommender.with_item_files(["more.csv", "photos"]), recommender.with_items(ready)
    np.testing.assert_allclose(found.stages.first.items, expected.stages.first.items, atol=1e-4)
    assert found.item_ids[-1] == "new"
