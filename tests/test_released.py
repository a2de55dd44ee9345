"""What release 0.1.0 wrote opens whole, gives the same lists and figures, and resumes.

`released/0.1.0.tar.xz` was written by that version from generated data. Its `expected.json` has the lists that the
version gave, and the losses and figures after it resumed each run for a third epoch.
"""

import json
import tarfile
from pathlib import Path

import pytest
import torch

import recbole_mm
from recbole_mm.ops import dense

ARCHIVE = Path(__file__).with_name("released") / "0.1.0.tar.xz"
RUNS = (
    "FREEDOM GRCN VBPR LATTICE BM3 MGCN MMBlend DisenCDR BPR LightGCN ItemKNN joined prepared live resplit extra side"
)
GIVEN = {"data_path": "dataset", "epochs": 2, "embedding_size": 2, "topk": [5]}


@pytest.fixture
def expected():
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_text())


def stored(run):
    return json.loads(Path(run, "result.json").read_text())


def assert_starts_with(lists, expected):
    """The release took any of the items with exactly the same score, depending on k."""
    scores, now = {(query, item): score for query, _, item, score in lists}, lists.to_dict()
    assert list(now) == list(expected)
    for query, items in expected.items():
        assert [scores[query, item] for item in now[query][: len(items)]] == [scores[query, item] for item in items]


@pytest.mark.parametrize("name", RUNS.split())
def test_a_run_gives_its_lists_and_figures_and_resumes(expected, name, monkeypatch):
    # Dropout takes the draws that it took then, so that a third epoch must give the same losses.
    monkeypatch.setattr(dense, "_random_words", lambda n: torch.empty(n, dtype=torch.int64).random_(-(2**63), None))
    run, then = f"runs/{name}", expected[name]

    def check_lists():
        recommender = recbole_mm.Recommender(run)
        assert_starts_with(recommender.recommend(k=100), then["lists"])
        assert_starts_with(recommender.recommend_new(recommender.item_ids[:2], k=100), then["new user"])
        if "new item" in then:
            larger = recommender.with_items({"text": {"fresh": "kind1 thing2"}})
            assert larger.similar("fresh", k=3).to_dict() == then["new item"]

    result = stored(run)
    if result["test_result"]:
        assert recbole_mm.evaluate(run, data_path="dataset")["test_result"] == result["test_result"]
    for _ in range(2):  # as it was stored, and after this version has written it again
        if "lists" in then:
            check_lists()
        assert recbole_mm.resume(run, data_path="dataset")["test_result"] == result["test_result"]
    longer = recbole_mm.resume(run, data_path="dataset", epochs=3)
    assert longer["test_result"] == then["longer"]
    assert longer["epochs"][-1]["losses"] == pytest.approx(then["last losses"], rel=1e-4)


@pytest.mark.parametrize(("dataset", "run"), [("shop", "live"), ("pair", "joined")])
def test_a_prepared_dataset_gives_the_same_split(expected, dataset, run):
    holdout = {"holdout": stored(f"runs/{run}")["protocol"]["holdout"]}
    result = recbole_mm.run("MMBlend", dataset, config_dict=GIVEN | holdout)
    assert result["fingerprint"] == stored(f"runs/{run}")["fingerprint"]


def test_a_search_keeps_its_winner_but_gains_no_trials(expected):
    options = {"config_dict": GIVEN | {"content_size": 2}, "output_dir": "search"}
    best = stored("search/best")
    same = recbole_mm.tune("GRCN", "mmrec", num_samples=2, **options)
    assert {key: same[key] for key in expected["search"]} == expected["search"]
    assert same["best"]["test_result"] == best["test_result"]
    with pytest.raises(recbole_mm.UserError, match="Another release began"):
        recbole_mm.tune("GRCN", "mmrec", num_samples=3, **options)


def test_a_comparison_gives_the_same_table(expected):
    before = Path("comparison/results.csv").read_text().splitlines()
    recbole_mm.compare("Pop,BPR", "mmrec", config_dict=GIVEN, seeds=[1], output_dir="comparison")
    after = Path("comparison/results.csv").read_text().splitlines()
    assert [line.split(",")[:5] for line in after] == [line.split(",")[:5] for line in before]
