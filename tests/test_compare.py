import importlib
import re
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import planted
import pytest
from scipy import stats

import recbole_mm
from recbole_mm import UserError
from recbole_mm.cli import main
from recbole_mm.comparison.report.significance import holm, paired_test
from recbole_mm.config import registry
from recbole_mm.evaluation.judge import Judge
from recbole_mm.io.escaping import write_csv
from recbole_mm.io.shipped import PROPERTIES
from recbole_mm.models.multimodal.freedom import FREEDOM


@pytest.fixture
def settings(data_path):
    return {"data_path": str(data_path), "use_gpu": False, "epochs": 2}


def ranks(pattern):
    return [dict(np.load(path)) for path in sorted(Path("out/runs").glob(f"{pattern}/test_ranks.npz"))]


def test_table_and_tests_agree_with_the_runs(settings):
    given = settings | {"n_layers": 1, "BPR": {"learning_rate": 1e-5}}
    outcome = recbole_mm.compare(["BPR", "LightGCN", "ItemKNN"], "mmrec", None, given, seeds=[1, 2], output_dir="out")
    results = pd.read_csv("out/results.csv").set_index(["model", "seed"])
    plain = recbole_mm.run("LightGCN", "mmrec", config_dict=settings | {"n_layers": 1, "seed": 2}, saved=False)
    assert results.loc["LightGCN", 2][list(plain["test_result"])].to_dict() == plain["test_result"]
    assert results["ndcg@20"]["BPR"].nunique() == 2
    assert len({(run["users"].tobytes(), run["positive_items"].tobytes()) for run in ranks("*")}) == 1

    tests = pd.DataFrame(outcome["tests"]).set_index(["model", "metric"])
    means = results.groupby("model").mean(numeric_only=True)
    assert set(tests["against"]) == {means["valid_score"].idxmax()} == {"ItemKNN"}
    for (model, metric), difference in tests["difference"].items():
        assert difference == pytest.approx(means[metric][model] - means[metric]["ItemKNN"], abs=2e-6)
    recalls = [np.mean([run["hits"].sum(1) / 2 for run in ranks(f"{name}-*")], 0) for name in ("BPR", "ItemKNN")]
    assert tests["p"]["BPR", "recall@20"] == pytest.approx(stats.ttest_rel(*recalls).pvalue, abs=0)
    spread = results["recall@20"]["BPR"].std()
    assert f"{means['recall@20']['BPR']:.4f} ± {spread:.4f} †" in outcome["table"]


def test_only_runs_with_other_data_or_settings_are_trained_again(tmp_path):
    def new_runs(**changes):
        before = {(path, path.stat().st_mtime_ns) for path in Path("out").rglob("result.json")}
        given = {"data_path": str(tmp_path), "epochs": 1, **changes}
        recbole_mm.compare(["Pop", "FREEDOM"], "planted", None, given, seeds=[1], output_dir="out")
        after = {(path, path.stat().st_mtime_ns) for path in Path("out").rglob("result.json")}
        return sorted(path.parent.name.split("-")[0] for path, _ in after - before)

    planted.atomic(tmp_path)
    assert new_runs() == ["FREEDOM", "Pop"]
    assert new_runs(show_progress=False) == []
    assert new_runs(knn_k=3) == ["FREEDOM"]
    planted.atomic(tmp_path, widths={"image": 5})
    assert new_runs() == ["FREEDOM"]
    planted.atomic(tmp_path, per_user=11)
    assert new_runs() == ["FREEDOM", "Pop"]


def test_a_run_is_not_reused_once_its_code_or_its_defaults_have_changed(settings, tmp_path, monkeypatch):
    def recall():
        for name in ("content_mf", "helper"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        recbole_mm.register(importlib.import_module("content_mf").ContentMF)
        outcome = recbole_mm.compare("ContentMF", "planted", None, settings, seeds=[1], output_dir="out")
        return outcome["results"][0]["ndcg@20"], len(list(Path("out/runs").iterdir()))

    site = shutil.copytree(Path(__file__).parents[1] / "examples/content_mf", tmp_path / "site")
    source, defaults = site / "content_mf.py", site / "ContentMF.yaml"
    source.write_text("import helper\n" + source.read_text().replace("return users,", "return helper.SIGN * users,"))
    (site / "helper.py").write_text("SIGN = 1")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    first, _ = recall()
    assert recall() == (first, 1)
    (site / "helper.py").write_text("SIGN = 0.01")
    assert recall()[1] == 2
    defaults.write_text(defaults.read_text().replace("knn_k: 10", "knn_k: 2"))
    assert recall()[1] == 3
    del sys.modules["content_mf"]


def test_a_second_dataset_leaves_the_first_ones_table_alone(settings):
    table = recbole_mm.compare("BPR", "planted", None, settings, seeds=[1], output_dir="out")["table"]
    assert "Convergence: for BPR the best epoch is the" in table
    before = Path("out/results.csv").read_bytes()
    with pytest.raises(UserError, match="another dataset"):
        recbole_mm.compare("BPR", "mmrec", None, settings, seeds=[1], output_dir="out")
    assert Path("out/results.csv").read_bytes() == before


def test_each_run_is_one_run_in_weights_and_biases_with_its_validation(settings, monkeypatch):
    runs, wandb = [], MagicMock(run=None, __spec__="wandb")

    @contextmanager
    def init(**options):
        runs.append([])
        wandb.run, wandb.log = MagicMock(), lambda values, commit: runs[-1].extend(values)
        yield
        wandb.run = None

    wandb.init = init
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    recbole_mm.compare("BPR", "planted", None, settings | {"log_wandb": True}, seeds=[1, 2])
    assert [names.count("valid/recall@20") for names in runs] == [2, 2]


def test_ablation_shows_that_planted_features_help(tmp_path):
    planted.atomic(tmp_path, n_items=400, per_user=5)
    given = {"data_path": str(tmp_path), "epochs": 8, "learning_rate": 0.02}
    given["modality_weights"] = {"image": 1, "text": 1}
    outcome = recbole_mm.compare(["FREEDOM", "Pop"], "planted", None, given | {"topk": [50]}, seeds=[1], ablate=True)
    labels = ["FREEDOM", "FREEDOM (image only)", "FREEDOM (text only)", "FREEDOM (shuffled features)", "Pop"]
    assert [row["model"] for row in outcome["results"]] == labels
    shuffled = next(test for test in outcome["tests"] if "shuffled" in test["model"])
    assert shuffled["against"] == "FREEDOM" and shuffled["difference"] < 0 and shuffled["significant"]


def test_two_domains(settings):
    outcome = recbole_mm.compare(["DisenCDR", "BPR"], "a_b", None, settings, seeds=[1], output_dir="out")
    results = pd.read_csv("out/results.csv").set_index("model")
    assert list(results.index) == ["DisenCDR", "BPR", "BPR (joined)"]
    assert results[["source/hit@10", "target/ndcg@10"]].notna().all(axis=None)
    alone = recbole_mm.run("BPR", "a_b", config_dict=settings | {"domain": "target", "seed": 1}, saved=False)
    assert results["target/ndcg@10"]["BPR"] == alone["test_result"]["ndcg@10"]
    assert len(outcome["tests"]) == 8
    assert "a is the source, and b the target" in outcome["table"]
    assert "for DisenCDR only the last epoch was validated" in outcome["table"]
    assert r"\multicolumn{2}{c}{a} & \multicolumn{2}{c}{b}" in Path("out/results.tex").read_text()
    assert "a_b, b: test accuracy by history" in Path("out/report.html").read_text("utf-8")
    sizes = pd.read_csv("out/tables/datasets.csv").set_index("domain")
    assert sizes.loc["b", list(alone["data"])].to_dict() == alone["data"]


@pytest.mark.parametrize("protocol", ["recbole", "paper"])
def test_sampled_candidates_are_the_same_for_all(settings, monkeypatch, protocol):
    def rankings(judge, loader, stock=Judge.rankings):
        found = stock(judge, loader)
        candidates.append(found["main"].queries.candidates.toarray().tobytes())
        return found

    candidates = []
    monkeypatch.setattr(Judge, "rankings", rankings)
    given = settings | {"eval_args": {"mode": "uni30"}, "protocol": protocol}
    recbole_mm.compare(["Pop", "BPR"], "planted", None, given, seeds=[1, 2])
    assert len(candidates) == 4 and len(set(candidates)) == 1


def test_a_failed_model_is_reported_and_the_rest_go_on(data_path, capsys):
    words = ["--models=Pop,BPR", "--dataset=planted", f"--data_path={data_path}", "--seeds=1", "--output_dir=out"]
    assert main(["compare", *words, "--BPR.learning_rate=1e30", "--BPR.learner=sgd"]) == 1
    assert "Failed and left out: BPR, seed 1" in capsys.readouterr().out
    assert list(pd.read_csv("out/results.csv")["model"]) == ["Pop"]


@pytest.mark.parametrize(
    ("models", "given", "message"),
    [
        ("Pop,Pop", {}, "each once"),
        ("Pop,BRP", {}, "Did you mean 'BPR'"),
        ("Pop,BPR", {"n_layers": 2}, "no setting 'n_layers'"),
        ("Pop,BPR", {"BPR": {"split_seed": 1}}, "differ in split_seed"),
        ("Pop", {"holdout": "none"}, "a validation split and a test split"),
        ("Pop", {"seed": 1}, "takes seeds"),
        ("Pop,SASRec", {}, "SASRec cannot run on planted. SASRec needs a dataset that `prepare` has split by time"),
        ("BPR,ItemKNN", {"second_stage": True}, "ItemKNN has no user and item vectors"),
        ("Pop,FREEDOM", {"modality_weights": {"audio": 1}}, "FREEDOM cannot run on planted. Setting modality_weights"),
        ("Pop,BPR", {"BPR": {"train_neg_sample_args": None}}, "needs sampled negatives"),
        ("Pop,BPR", {"embedding_size": 10**10}, "Lower embedding_size"),
        ("FREEDOM,BPR", {"nproc": 2}, "BPR is RecBole's"),
        ("Pop", {"topk": [101]}, "only 100 items"),
    ],
)
def test_mistakes_show_before_training(settings, models, given, message):
    with pytest.raises(UserError, match=message):
        recbole_mm.compare(models, "planted", None, settings | given)
    assert not list(Path().iterdir())


def test_a_folder_with_other_content_is_left_alone(settings):
    Path("results.csv").write_text("mine")
    with pytest.raises(UserError, match="not empty"):
        recbole_mm.compare("Pop", "planted", None, settings, output_dir=".")
    assert Path("results.csv").read_text() == "mine"


def test_names_stay_text(tmp_path, monkeypatch):
    name, model = "<i>d&d_100%", "<b>a|b"
    planted.atomic(tmp_path, name)
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    recbole_mm.register(type(model, (FREEDOM,), {}), PROPERTIES / "model/FREEDOM.yaml")
    given = {"data_path": str(tmp_path), "epochs": 1}
    recbole_mm.compare([model, "Pop"], name, None, given, seeds=[1], output_dir="out")
    page, markdown, latex = (
        Path("out", file).read_text("utf-8") for file in ("report.html", "results.md", "results.tex")
    )
    assert name not in page and model not in page
    assert "&lt;i&gt;d&amp;d_100%" in page and "&lt;b&gt;a|b" in page
    assert not re.search(r'<script|(src|href)="(?!data:)', page)
    assert r"\<i\>d\&d\_100%" in markdown and r"\<b\>a\|b" in markdown
    assert r"d\&d\_100\%" in latex and r"a\textbar{}b" in latex

    write_csv(Path("t.csv"), pd.DataFrame({"=a": ["=1+1", "b"], "n": [-1, 2]}))
    assert Path("t.csv").read_text().split() == ["'=a,n", "'=1+1,-1", "b,2"]


def test_holm_and_degenerate_differences():
    assert holm(np.array([0.01, 0.04, 0.03, 0.005, 0.6])) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])
    assert paired_test(np.zeros(5))["p"] == 1
