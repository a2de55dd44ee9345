"""What release 0.2.0 wrote opens whole, gives the same lists and figures, and resumes.

`released/write.py` made the archive with that release. Its `expected.json` has what the release answered.
"""

import json
import tarfile
from collections import defaultdict
from pathlib import Path

import pytest

import recbole_mm

ARCHIVE = Path(__file__).with_name("released") / "0.2.0.tar.xz"
RUNS = ("tested", "deployed", "untimed", "joined", "DisenCDR", "FREEDOM", "SparseEASE", "OwnItems", "SASRec")
GIVEN = {"data_path": "dataset", "epochs": 2, "embedding_size": 2, "topk": [5], "use_gpu": False}
CLOSE = {"rel": 1e-3, "abs": 1e-4}  # scores are stored to five digits


@pytest.fixture
def expected():
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_text())


def stored(run):
    return json.loads(Path(run, "result.json").read_text())


def by_query(rows):
    lists = defaultdict(dict)
    for query, item, score in rows:
        lists[query][item] = score
    return lists


def check_requests(run, requests):
    """Items with equal scores may come in any order, so one that ties with the last may give way to another."""
    recommender = recbole_mm.Recommender(run)
    for title, request in requests.items():
        asked = recommender.with_items(request["new_items"]) if "new_items" in request else recommender
        if recommender.model.endswith("SASRec") and {"history", "histories"} & request["options"].keys():
            with pytest.raises(recbole_mm.UserError, match="its own users only"):  # the release ignored their order
                getattr(asked, request["method"])(**request["options"])
            continue
        answer = getattr(asked, request["method"])(k=3, **request["options"])
        now, then = by_query((query, item, score) for query, _, item, score in answer), by_query(request["answer"])
        assert list(now) == list(then), title
        for query, scores in then.items():
            assert list(now[query].values()) == pytest.approx(list(scores.values()), **CLOSE), (title, query)
            for item, score in now[query].items():
                assert score == pytest.approx(scores.get(item, min(scores.values())), **CLOSE), (title, query, item)


def check_figures(result, then):
    for key, figures in then.get("figures", {}).items():
        assert result[key] == figures, key
    for group, figures in (then.get("groups") or {}).items():
        assert result["test_groups"][group] == figures, group


def check_training(result, then):
    """A second stage is fitted anew after further training, so only the first stage must repeat."""
    assert result["epochs"][-1]["losses"] == pytest.approx(then["losses"], rel=1e-4)
    assert result.get("first_stage_test_result", result["test_result"]) == then["first stage"]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_its_lists(expected, name):
    check_requests(f"runs/{name}", expected[name]["requests"])


@pytest.mark.parametrize("name", [name for name in RUNS if name != "deployed"])
def test_a_run_gives_its_figures(expected, name):
    check_figures(recbole_mm.evaluate(f"runs/{name}", data_path="dataset"), expected[name])


@pytest.mark.parametrize("name", RUNS)
def test_resuming_a_finished_run_changes_neither(expected, name):
    check_figures(recbole_mm.resume(f"runs/{name}", data_path="dataset"), expected[name])
    check_requests(f"runs/{name}", expected[name]["requests"])


@pytest.mark.parametrize("name", [name for name in RUNS if name not in ("SparseEASE", "OwnItems")])
def test_a_run_trains_on_as_it_would_have(expected, name):
    check_training(recbole_mm.resume(f"runs/{name}", data_path="dataset", epochs=3), expected[name]["longer"])


def test_a_run_that_was_interrupted_in_its_pilot_ends_as_it_would_have(expected):
    check_training(recbole_mm.resume("runs/interrupted", data_path="dataset"), expected["interrupted"])


@pytest.mark.parametrize("run", ["tested", "untimed", "joined", "SparseEASE"])
def test_a_prepared_dataset_gives_the_same_split(expected, run):
    then = stored(f"runs/{run}")
    settings = {"data_path": "dataset", "epochs": 1, "topk": [5], "second_stage": False}
    result = recbole_mm.run(then["model"], then["dataset"], config_dict=settings)
    assert result["data"] == then["data"]
    assert result["fingerprint"]["interactions"] == then["fingerprint"]["interactions"]


def test_a_search_keeps_its_winner_and_is_not_taken_for_another(expected):
    options = {"num_samples": 2, "output_dir": "search"}
    same = recbole_mm.tune("BPR", "last_out", config_dict=GIVEN, **options)
    assert {key: same[key] for key in expected["search"]} == expected["search"]
    assert same["best"]["test_result"] == stored("search/best")["test_result"]
    with pytest.raises(recbole_mm.UserError, match="differs in epochs"):
        recbole_mm.tune("BPR", "last_out", config_dict=GIVEN | {"epochs": 3}, **options)


def test_a_comparison_gives_the_same_table(expected):
    before = Path("comparison/results.csv").read_text().splitlines()
    recbole_mm.compare("RecentPop,BPR", "last_out", config_dict=GIVEN, seeds=[1], output_dir="comparison")
    after = Path("comparison/results.csv").read_text().splitlines()
    assert [line.split(",")[:4] for line in after] == [line.split(",")[:4] for line in before]
