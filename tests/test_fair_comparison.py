"""A comparison sets like beside like, says what each row is, and shows what a log's lists hold."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import planted
import pytest
from scipy import stats

import recbole_mm
from recbole_mm.comparison import conduct
from recbole_mm.comparison.finished import domain_names
from recbole_mm.comparison.report import examples
from recbole_mm.comparison.report.writing import write_report
from recbole_mm.config import registry
from recbole_mm.io.results import doubt_about_epoch

IDLE = Path(__file__).with_name("cases") / "hidden_second_stage/idle.py"
MARKUP = "<script>alert(1)</script> & co"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A log with a fashion that only a second stage can see. Its ids and titles hold markup."""
    root, log = tmp_path_factory.mktemp("fair"), planted.log()
    in_fashion = np.arange(len(log)) % 3 == 0
    log.loc[in_fashion, "item_id"] = [f"i{row // 400 * 4 + row % 4}" for row in np.flatnonzero(in_fashion)]
    log["user_id"] += "<b>"
    titles = planted.titles()
    titles["title"] = titles["item_id"] + f" {MARKUP} " + titles["title"].str[:7]
    recbole_mm.prepare(log, "shop", items=titles, text_encoder="tfidf", data_path=root)
    return {"data_path": str(root), "use_gpu": False, "epochs": 2, "embedding_size": 8, "topk": [10]}


@pytest.fixture(scope="module")
def mixed(shop, tmp_path_factory):
    """A model that learns nothing but has a second stage, against two that have none. Also gives the report's input."""
    folder, reported = tmp_path_factory.mktemp("mixed"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECBOLE_MM_CACHE", str(folder / "cache"))
        patch.setattr(registry, "_registered", dict(registry._registered))
        patch.setattr(sys, "path", list(sys.path))
        patch.setattr(conduct, "write_report", lambda *given: reported.extend(given[1]) or write_report(*given))
        models = ["SparseEASE", "RecentPop", f"{shutil.copy(IDLE, folder)}:Idle"]
        outcome = recbole_mm.compare(models, "shop", None, shop, reference="Idle", seeds=[1], output_dir=folder / "out")
    del sys.modules["idle"]
    return outcome | {"folder": folder / "out", "runs": reported}


def run_of(outcome, model):
    [folder] = outcome["folder"].glob(f"runs/{model}-*")
    return json.loads((folder / "result.json").read_text()), dict(np.load(folder / "test_ranks.npz"))


def test_a_second_stage_that_only_one_model_has_wins_it_no_star(mixed):
    table = pd.read_csv(mixed["folder"] / "tables/results.csv").query("metric == 'recall@10'").set_index("model")
    result, rival = run_of(mixed, "Idle")[0], table["mean"][["SparseEASE", "RecentPop"]].max()
    both, first = result["test_result"]["recall@10"], result["first_stage_test_result"]["recall@10"]
    assert table["mean"][["Idle", "Idle (first stage)"]].tolist() == [both, first] and both != first
    assert table["improvement"]["Idle (first stage)"] == pytest.approx(100 * (first / rival - 1))
    assert np.isnan(table["improvement"]["Idle"]) and not table.loc["Idle", ["star", "best"]].any()
    assert {test["against"] for test in mixed["tests"]} == {"Idle (first stage)"}
    assert not any(test["second_stage"] for test in mixed["tests"])


def test_the_paired_test_reads_the_first_stages_own_lists(mixed):
    ours, theirs = run_of(mixed, "Idle")[1], run_of(mixed, "SparseEASE")[1]
    sizes = np.diff(ours["positive_offsets"])
    expected = stats.ttest_rel(theirs["hits"].sum(1) / sizes, ours["first_stage_hits"].sum(1) / sizes).pvalue
    tests = pd.DataFrame(mixed["tests"]).set_index(["model", "metric"])
    assert tests["p"]["SparseEASE", "recall@10"] == pytest.approx(expected, abs=0)


def test_every_output_marks_the_rows_with_a_second_stage(mixed):
    folder = mixed["folder"]
    pages = ["results.md", "results.tex", "report.html", "tables/groups.tex", "tables/efficiency.tex"]
    for text in (mixed["table"], *((folder / name).read_text("utf-8") for name in pages)):
        assert "Idle (two stages)" in text and "Idle (first stage)" in text
    for path in folder.glob("**/*.csv"):
        if "model" in (rows := pd.read_csv(path)):
            assert rows["second_stage"].tolist() == (rows["model"] == "Idle").tolist(), path
    assert "paired t-test over users" in (folder / "tables/results.tex").read_text()


def test_each_row_has_the_time_and_the_curve_of_its_own_stages(mixed):
    cost = pd.read_csv(mixed["folder"] / "tables/efficiency.csv").set_index("model")["seconds to best"]
    second_stage = run_of(mixed, "Idle")[0]["seconds"]["second_stage"]
    assert cost["Idle"] - cost["Idle (first stage)"] == pytest.approx(second_stage)
    points = pd.read_csv(mixed["folder"] / "figures/shop-time.csv").set_index("model")["seconds"]
    assert points.to_dict() == pytest.approx(cost.to_dict(), abs=1e-3)
    curves = pd.read_csv(mixed["folder"] / "figures/shop-curves.csv")
    assert set(curves["model"]) == {"SparseEASE", "RecentPop", "Idle (first stage)"}


def test_with_a_second_stage_for_all_both_stages_are_compared(shop):
    variants = {"variants": {"alone": {"second_stage": False}, "narrow": {"embedding_size": 4}}}
    given = shop | {"second_stage": True}
    outcome = recbole_mm.compare(
        "BPR,MMBlend", "shop", None, given, reference="MMBlend", seeds=[1], experiment=variants
    )
    assert {test["model"]: test["against"] for test in outcome["tests"]} == {
        "BPR": "MMBlend",
        "BPR (first stage)": "MMBlend (first stage)",
        "MMBlend (alone)": "MMBlend",
        "MMBlend (narrow)": "MMBlend",
        "MMBlend (narrow, first stage)": "MMBlend (first stage)",
    }
    assert "Improvement (one stage)" in outcome["table"] and "Improvement (two stages)" in outcome["table"]


def test_coverage_and_popular_share_follow_from_the_lists(mixed):
    results, lists = pd.DataFrame(mixed["results"]).set_index("model"), run_of(mixed, "Idle")[1]
    counts = lists["item_counts"]
    for model, key in (("Idle", "items"), ("Idle (first stage)", "first_stage_items")):
        listed = lists[key].flatten().tolist()
        assert results["coverage@10"][model] == pytest.approx(len(set(listed)) / (len(counts) - 1))
        assert results["popular_share@10"][model] == pytest.approx(listed.count(counts.argmax()) / len(listed))
    assert "Coverage@10" in mixed["table"] and "Popular share@10" in mixed["table"]


def test_the_report_shows_users_by_title_and_their_text_stays_text(mixed, shop):
    page = (mixed["folder"] / "report.html").read_text("utf-8")
    assert "<script" not in page and page.count("Had taken") == 3
    user = page.partition("shop: user ")[2].partition(",")[0]
    assert user.endswith("&lt;b&gt;")
    events = pd.read_parquet(Path(shop["data_path"], "shop/shop.events.parquet"))
    before_test = events[(events["user_id"] == user.replace("&lt;b&gt;", "<b>")) & (events["part"] < 2)]
    latest = page.partition("Had taken")[2].partition("</li>")[0]
    assert f">{before_test['item_id'].iloc[-1]} &lt;script&gt;alert(1)&lt;/script&gt; &amp; co" in latest


def test_the_history_of_a_next_event_reaches_up_to_that_event():
    events = pd.DataFrame({"item_id": list("abacdef"), "part": [0, 0, 1, 2, 2, 2, 2]})
    assert examples._history(events, 2, ["c", "e"]) == ["a", "b"]
    assert examples._history(events, 4, ["e"]) == ["d", "c", "a", "b"]
    assert examples._history(events, 3, ["e"]) == ["d", "c", "a", "b"]


def test_it_shows_whichever_groups_the_runs_have(mixed):
    def with_groups(run, **groups):
        return replace(run, result=run.result | {"test_groups": groups})

    ease, popular, _ = mixed["runs"]
    found = {"recall@10": 0.25}
    runs = [
        with_groups(ease, next_event=found, new_items=None, unheard_of=found),
        with_groups(popular, new_users=found),
    ]
    table = write_report(Path(), runs, {}, None)["table"]
    assert all(name in table for name in ("next_event", "unheard_of", "new_users", "n/a"))
    assert "new_items" not in table and "known_users" not in table


def test_settings_that_may_have_been_tuned_elsewhere_are_not_called_untuned(data_path):
    def tuning(*files):
        table = recbole_mm.compare("RecentPop,SparseEASE", "planted", files, settings, seeds=[1])["table"]
        return next(line for line in table.splitlines() if line.startswith("Tuning"))

    settings = {"data_path": str(data_path)}
    assert tuning() == "Tuning: none; every model has its defaults"
    Path("best.yaml").write_text("model: SparseEASE\nn_links: 7")
    assert tuning("best.yaml") == "Tuning: given to SparseEASE: n_links=7; all else is default"


def test_the_table_of_settings_has_what_the_run_stored_and_chose(mixed):
    rows = pd.read_csv(mixed["folder"] / "tables/settings.csv").query("model == 'Idle'").set_index("setting")["value"]
    result = run_of(mixed, "Idle")[0]
    assert rows["embedding_size"] == "8" and int(rows["best epoch"]) == result["best_epoch"]
    assert all(float(rows[name]) == value for name, value in result["chosen"].items())


def test_a_model_with_one_validated_epoch_is_doubted_unless_it_is_fitted_in_one_step():
    result = {"epochs": [{"epoch": 1}, {"epoch": 2, "valid_score": 0.1}], "best_epoch": 2, "trained_parameters": 9}
    assert "more epochs" in doubt_about_epoch(result)
    assert doubt_about_epoch(result | {"trained_parameters": 0}) is None
    assert doubt_about_epoch(result | {"filled": {"epochs": 2, "eval_step": 2}}) is None  # as the model planned it


def test_domains_are_called_by_their_names():
    assert domain_names("media", "media_books", "media_films") == ("books", "films")
    assert domain_names("sport_phone", "sport_phone", "phone_sport") == ("sport", "phone")
    assert domain_names("baby+sports", "baby", "sports") == ("baby", "sports")
    assert domain_names("genres", "ml-100k", "ml-100k") == ("source", "target")
