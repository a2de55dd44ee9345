"""Recommendations, exports, new users and new items, from run folders whose dataset is gone."""

import csv
import json
import pickle
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import planted
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import recbole_mm
from recbole_mm import Recommender, UserError
from recbole_mm.bundle.encoders import ModelEncoder
from recbole_mm.bundle.first_stage import FirstStage
from recbole_mm.bundle.stages import Limits, Stages
from recbole_mm.cli import main
from recbole_mm.config.registry import model_class
from recbole_mm.events import top_k
from recbole_mm.events.compiled import in_blocks
from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.io.shipped import shipped_models

QUICK = {"use_gpu": False, "epochs": 12, "learning_rate": 0.02, "train_batch_size": 256, "state": "ERROR"}
SPECIAL = {"DisenCDR": {"embedding_size": 32, "warmup_epochs": 1, "epochs": 20, "learning_rate": 0.01}}
FULL = {"metrics": ["Recall"], "topk": [10], "valid_metric": None, "eval_args": {"mode": "full"}}
TIED = ("RecentPop", "OwnItems")  # without times many items share a score, and their order is open
NEED_ORDER = ("RecentlyTaken", "WhatFollows", "SASRec", "BSARec")  # test_time checks their lists on a log
ODD = ["=1+1", "@SUM(A1)", "+x", "-y", "-5", "007", "NA", "a,b", 'say "hi"', "né", "x\u202ey"]


def cluster(token):
    return int(token.lstrip("ui")) % planted.CLUSTERS


@pytest.fixture(scope="module")
def run_of(tmp_path_factory, data_path):
    """run_of(model, dataset) -> a run folder that has been moved, and whose copy of the data has been deleted."""
    runs = {}

    def run_of(model, dataset="mmrec"):
        if (model, dataset) not in runs:
            root = tmp_path_factory.mktemp("run")
            shutil.copytree(data_path, root / "data")
            settings = QUICK | FULL | SPECIAL.get(model, {}) | {"data_path": str(root / "data")}
            recbole_mm.run(model, dataset, config_dict=settings, output_dir=root / "first")
            shutil.rmtree(root / "data")
            runs[model, dataset] = (root / "first").rename(root / "moved")
        return runs[model, dataset]

    return run_of


@pytest.fixture
def run(run_of):
    return run_of("FREEDOM")


def train_on(root, name, model="BPR", **settings):
    settings = QUICK | {"data_path": str(root), "epochs": 1, "topk": [2]} | settings
    return Path(recbole_mm.run(model, name, config_dict=settings, output_dir=root / "run")["output_dir"])


def read_rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def pairs_of(data_path, *labels):
    rows = pd.read_csv(data_path / "mmrec" / "mmrec.inter", sep="\t", dtype=str)
    return set(rows[rows["x_label"].isin(labels)][["userID", "itemID"]].itertuples(index=False, name=None))


def recall(rows, positives):
    listed = {(row["user_id"], row["item_id"]) for row in rows}
    hits = pd.Series([pair in listed for pair in positives], [user for user, _ in positives])
    return hits.groupby(level=0).mean().mean()


@pytest.mark.parametrize(
    "model",
    [
        *(name for name in shipped_models() if not (model_class(name).is_cross_domain or name in TIED + NEED_ORDER)),
        "BPR",
        "LightGCN",
    ],
)
def test_written_lists_give_the_runs_recall(run_of, data_path, model):
    run = run_of(model)
    assert main(["recommend", f"--run={run}", "--exclude=train", "--output=recs.csv"]) == 0
    expected = json.loads((run / "result.json").read_text())["test_result"]["recall@10"]
    assert recall(read_rows("recs.csv"), pairs_of(data_path, "2")) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("model", ["DisenCDR", "BPR"])
@pytest.mark.parametrize(("domain", "folder"), [("source", "a_b"), ("target", "b_a")])
def test_each_domains_lists_give_its_recall(run_of, data_path, model, domain, folder):
    run = run_of(model, "a_b")
    recbole_mm.recommend(run, exclude="train", domain=domain, output="recs.csv")
    positives = [tuple(line.split()[:2]) for line in (data_path / folder / "test.txt").read_text().splitlines()]
    expected = json.loads((run / "result.json").read_text())["test_result"][domain]["recall@10"]
    assert recall(read_rows("recs.csv"), positives) == pytest.approx(expected, abs=1e-6)


def test_choice_of_domain(run_of, run):
    assert Recommender(run_of("DisenCDR", "a_b")).domain == "target"
    with pytest.raises(UserError, match="source, target"):
        Recommender(run_of("DisenCDR", "a_b"), "b")
    with pytest.raises(UserError, match="one domain"):
        Recommender(run, "source")


@pytest.mark.parametrize(("exclude", "labels"), [("known", "012"), ("train+valid", "01"), ("train", "0"), ("none", "")])
def test_exclude_leaves_out_exactly_its_splits(run, data_path, exclude, labels):
    recommender = Recommender(run)
    listed = {(user, item) for user, _, item, _ in recommender.recommend(k=1000, exclude=exclude)}
    everything = {(user, item) for user in recommender.user_ids for item in recommender.item_ids}
    assert len(everything) == 120 * 100
    assert everything - listed == pairs_of(data_path, *labels)


def test_an_interaction_that_a_filter_dropped_is_still_known(tmp_path):
    rows = [(user, item, 5) for user, item in planted.pairs(20, 40, 10, np.random.default_rng(0))] + [(0, 1, 1)]
    planted.write_rows(tmp_path / "d" / "d.inter", ["user_id:token", "item_id:token", "rating:float"], rows)
    recommender = Recommender(train_on(tmp_path, "d", val_interval={"rating": "[3,inf)"}))
    assert "1" not in recommender.recommend(0, 100).to_dict()["0"]
    assert "1" in recommender.recommend(0, 100, exclude="train+valid").to_dict()["0"]


def test_allow_and_block(run, capsys):
    ranking = recbole_mm.recommend(run, "7", 100).to_dict()["7"]
    Path("allow.txt").write_text("\n".join(ranking[50:60][::-1]) + "\n")
    assert main(["recommend", f"--run={run}", "--users=7", "--allow_file=allow.txt", f"--block={ranking[52]}"]) == 0
    printed = [line.split()[2] for line in capsys.readouterr().out.splitlines()[1:]]
    assert printed == ranking[50:52] + ranking[53:60]
    assert recbole_mm.recommend(run, "7", allow=[]).to_dict() == {"7": []}


@given(st.integers(0, 999), st.integers(1, 200), st.integers(1, 400), st.integers(1, 30), st.booleans())
def test_search_agrees_with_sorting(seed, n_queries, n_items, k, restricted):
    rng = np.random.default_rng(seed)
    queries, items = (rng.integers(-9, 9, (n, 3)).astype(np.float32) for n in (n_queries, n_items))
    hidden, allowed = rng.random((n_queries, n_items)) < 0.3, rng.random(n_items) < (0.5 if restricted else 1)
    first = FirstStage(queries, queries[:0], ModelEncoder(items), popular=np.ones(n_items), newness=np.zeros(0))
    stages = Stages(first, Histories.of(np.zeros(0, int), np.zeros(0, int), n_queries))
    limits = Limits(Ragged.grouped(*hidden.nonzero(), len(hidden)), allowed if restricted else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(top_k, "_ROWS_PER_BLOCK", 64)
        found, values = stages.rank(stages.people(np.arange(n_queries)), min(k, n_items), limits)
    scores = np.where(hidden | ~allowed, -np.inf, queries @ items.T)
    assert np.array_equal(values, -np.sort(-scores)[:, :k])
    for row, (numbers, filled) in enumerate(zip(found, np.isfinite(values), strict=True)):
        assert np.array_equal(scores[row, numbers[filled]], values[row, filled])
        assert len(set(numbers[filled])) == filled.sum()


def test_similar_items_share_a_cluster(run):
    for item, similar in recbole_mm.recommend(run, similar_to=[0, 1, 2, 3]).to_dict().items():
        assert item not in similar
        assert [cluster(other) for other in similar] == [cluster(item)] * 10


@pytest.mark.parametrize("model", ["FREEDOM", "GRCN", "BPR", "LightGCN"])
def test_a_history_gives_its_cluster(run_of, model):
    histories = {f"u{n}": [n, n + 4, n + 8] for n in range(4)}
    for user, items in recbole_mm.recommend(run_of(model), history=histories).to_dict().items():
        assert not set(items) & set(map(str, histories[user]))
        assert sum(cluster(item) == cluster(user) for item in items) >= 9


def test_histories_from_the_command_line(run):
    Path("new.csv").write_text("user_id,item_id\nx,1\ny,2\nx,5\n")
    assert main(["recommend", f"--run={run}", "--history_file=new.csv", "--output=many.csv"]) == 0
    assert main(["recommend", f"--run={run}", "--history=5,1,5", "--output=one.csv"]) == 0
    many, one = read_rows("many.csv"), read_rows("one.csv")
    assert [row["user_id"] for row in many] == ["x"] * 10 + ["y"] * 10
    assert [row["item_id"] for row in many[:10]] == [row["item_id"] for row in one]


def new_features(data_path, name):
    """Four new items, one at the centre of each cluster."""
    vectors = np.load(data_path / "mmrec" / f"{name}_feat.npy")
    return [f"i{1000 + n}" for n in range(4)], np.stack([vectors[n::4].mean(axis=0) for n in range(4)])


def assert_placed(recommender, ids):
    for user, items in recommender.recommend(k=1, allow=ids).to_dict().items():
        assert cluster(items[0]) == cluster(user)
    assert set(ids) <= {item for _, _, item, _ in recommender.recommend(k=20)}
    assert [cluster(item) for item in recommender.recommend_new(ids[1], 5).to_dict()["new"]] == [1] * 5


@pytest.mark.parametrize("model", ["FREEDOM", "GRCN"])
def test_new_items_reach_their_clusters_users(run_of, data_path, model):
    (ids, image), (_, text) = new_features(data_path, "image"), new_features(data_path, "text")
    planted.write_vectors(Path("new.text"), "text", ids[:3], text[:3])
    np.save("new.image.npy", image[1:])
    Path("new.image.ids").write_text("\n".join(ids[1:]))
    old = Recommender(run_of(model))
    before = old.similar(0).to_dict()
    assert_placed(old.with_item_files(["new.text", "new.image.npy"]), ids)
    assert len(old.item_ids) == 100
    assert old.similar(0).to_dict() == before


def test_a_longer_mmrec_feature_file_adds_its_last_rows(run, data_path):
    np.save(
        "text_feat.npy", np.vstack([np.load(data_path / "mmrec/text_feat.npy"), new_features(data_path, "text")[1]])
    )
    assert_placed(Recommender(run).with_item_files("text_feat.npy"), ["100", "101", "102", "103"])


def test_any_model_takes_new_items_by_their_neighbours(run_of):
    rows = [(f"i{1000 + n}", f"i{1000 + n} {n} {n + 4} {n + 8}") for n in range(4)]
    planted.write_rows(Path("new.image"), ["item_id:token", "image:token_seq"], rows)
    assert_placed(Recommender(run_of("LightGCN")).with_item_files("new.image"), [item for item, _ in rows])


def test_new_items_by_the_text_of_a_column(tmp_path):
    folder, words = planted.atomic(tmp_path, widths={}), ["red", "green", "blue", "grey"]
    header = ["item_id:token", "name:token_seq"]
    planted.write_rows(folder / "planted.item", header, [(f"i{n}", f"{words[n % 4]} w{n % 7}") for n in range(100)])
    planted.write_rows(Path("new.item"), header, [(f"i{1000 + n}", f"{words[n]} unseen") for n in range(4)])
    recommender = Recommender(train_on(tmp_path, "planted", "FREEDOM", epochs=12, modality_columns={"title": "name"}))
    shutil.rmtree(folder)
    assert_placed(recommender.with_item_files("new.item"), [f"i{1000 + n}" for n in range(4)])
    with pytest.raises(UserError, match="not a vector"):
        recommender.with_items({"title": {"x": np.ones(11)}})


def test_new_items_by_the_text_that_prepare_encoded_with_tfidf(tmp_path):
    words, rows = ["red", "green", "blue", "grey"], planted.pairs(120, 100, 10, np.random.default_rng(0))
    planted.write_rows(Path("orders.tsv"), ["user_id", "item_id"], rows)
    planted.write_rows(Path("items.tsv"), ["item_id", "title"], [(n, f"{words[n % 4]} w{n % 7}") for n in range(100)])
    recbole_mm.prepare("orders.tsv", "shop", items="items.tsv", text_encoder="tfidf", data_path=tmp_path)
    recommender = Recommender(train_on(tmp_path, "shop", "FREEDOM", epochs=12))
    texts = {str(1000 + n): word for n, word in enumerate(words)}
    assert_placed(recommender.with_items({"text": texts}), list(texts))


@pytest.mark.parametrize(
    ("model", "features", "neighbours", "message"),
    [
        ("FREEDOM", {"text": {"x": [1, 2]}}, None, "'x': text needs 8 numbers"),
        ("FREEDOM", {"text": {"x": [np.nan] * 8}}, None, "'x'.*NaN"),
        ("FREEDOM", {"text": {"x": [0] * 8}}, None, "no content.*'x'"),
        ("FREEDOM", {"txt": {"x": [1] * 8}}, None, "Did you mean 'text'"),
        ("FREEDOM", None, {"x": ["3", "nobody"]}, "no item 'nobody'"),
        ("BPR", {"text": {"x": [1] * 8}}, None, "nearest items instead"),
    ],
)
def test_new_items_that_cannot_be_placed(run_of, model, features, neighbours, message):
    with pytest.raises(UserError, match=message):
        Recommender(run_of(model)).with_items(features, neighbours)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        *((f"--{name}=3,ghost", "'ghost'") for name in ("users", "history", "similar_to", "allow", "block")),
        ("--users=[PAD]", "'[PAD]'"),
        ("--k=0", "at least 1"),
        ("--exclude=test", "train+valid"),
        ("--output=recs.xlsx", ".parquet"),
        ("--users_file=missing.txt", "missing.txt"),
    ],
)
def test_a_bad_option_is_named(run, capsys, option, message):
    assert main(["recommend", f"--run={run}", "--unknown=error", option]) == 1
    assert message in capsys.readouterr().err


def test_a_model_without_vectors_is_refused(run_of):
    with pytest.raises(UserError, match="scores by the dot product .* this is Pop"):
        Recommender(run_of("Pop"))


def test_odd_ids_stay_text_in_csv_and_exact_elsewhere(tmp_path, capsys):
    rows = [(user, item) for n, user in enumerate(ODD) for item in (ODD * 2)[n : n + 5]]
    planted.write_rows(tmp_path / "d" / "d.inter", ["user_id:token", "item_id:token"], rows)
    run = train_on(tmp_path, "d")
    lists = recbole_mm.recommend(run, k=20, exclude="none")
    frame = lists.to_pandas()
    assert set(frame["user_id"]) == set(frame["item_id"]) == set(ODD)
    for name in ("recs.csv", "recs.jsonl", "recs.parquet"):
        lists.write(name)
    lines = [json.loads(line) for line in Path("recs.jsonl").read_text().splitlines()]
    assert pd.read_parquet("recs.parquet").equals(frame)
    assert pd.DataFrame(lines).astype({"score": np.float32}).equals(frame)
    for column in ("user_id", "item_id"):
        assert {row[column] for row in read_rows("recs.csv")} == {f"'{token}" for token in ODD[:4]} | set(ODD[4:])
    lists.print(sys.stdout)
    assert "\u202e" not in capsys.readouterr().out
    recbole_mm.export(run, "out")
    assert set(Path("out/items.ids").read_text("utf-8").split("\n")[:-1]) == set(ODD)


@pytest.mark.parametrize(("model", "dataset", "domain"), [("GRCN", "mmrec", ""), ("DisenCDR", "a_b", "source")])
def test_a_dot_product_of_the_export_gives_our_ranking(run_of, model, dataset, domain):
    run, folder = run_of(model, dataset), Path("out", domain)
    assert main(["export", f"--run={run}", "--output=out"]) == 0
    users, items, history, known = (np.load(folder / f"{name}.npy") for name in ("users", "items", "history", "known"))
    user_ids, item_ids = (np.array((folder / f"{name}.ids").read_text().split()) for name in ("users", "items"))
    scores = users @ items.T
    scores[known[:, 0], known[:, 1]] = -np.inf
    recommender = Recommender(run, domain)
    assert recommender.recommend().to_dict() == dict(
        zip(user_ids, item_ids[(-scores).argsort()[:, :10]].tolist(), strict=True)
    )
    best = item_ids[(-items @ history[:3].mean(axis=0)).argsort()[:10]].tolist()
    assert recommender.recommend_new(item_ids[:3], exclude="none").to_dict()["new"] == best
    with pytest.raises(UserError, match="not empty"):
        recbole_mm.export(run, "out")


def test_the_command_imports_no_heavy_library(run):
    """numba looks for SciPy, and imports it if it is there. So here it is not."""
    script = (
        "import sys; sys.modules['scipy'] = None; from recbole_mm.cli import main; code = main(sys.argv[1:]); "
        "sys.exit(code or sorted({'torch', 'recbole', 'ray', 'pandas'} & set(sys.modules)) or 0)"
    )
    command = [sys.executable, "-c", script, "recommend", f"--run={run}", "--history=1,5"]
    done = subprocess.run(command, cwd=Path(recbole_mm.__file__).parents[1], capture_output=True, text=True)
    assert (done.returncode, done.stderr, len(done.stdout.splitlines())) == (0, "", 11)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("vectors.npz", lambda path: path.write_bytes(pickle.dumps(Trap())), "damaged"),
        ("vectors.npz", lambda path: np.savez(path, **dict(np.load(path)) | {"items": np.array([Trap()])}), "damaged"),
        ("vectors.npz", lambda path: path.write_bytes(path.read_bytes()[:999]), "damaged"),
        ("ids.json", lambda path: path.write_text('{"users": ["[PAD]", "a"], "items": ["[PAD]", "b"]}'), "do not fit"),
        ("run.json", lambda path: path.write_text('{"format": 99}'), "format 99"),
        ("run.json", Path.unlink, "not a run folder"),
    ],
)
def test_a_spoilt_folder_is_refused_and_runs_nothing(run, name, spoil, message):
    spoil(shutil.copytree(run, Path("copy")) / name)
    with pytest.raises(UserError, match=message):
        Recommender("copy")
    assert not Path("sprung").exists()


def test_overlapping_calls_leave_blas_its_threads():
    def threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as pool:
        before = threads()
        list(pool.map(lambda n: in_blocks(lambda _: time.sleep(0.02 * n), 2, 1), (1, 2, 3)))
        assert threads() == before
