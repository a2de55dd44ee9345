"""The example of a paper's experiments, with its tables computed again from the stored lists."""

import shutil
import sys
from base64 import b64decode
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import planted
import pytest
from scipy import stats

import recbole_mm
from recbole_mm import UserError
from recbole_mm.cli import main
from recbole_mm.config import registry

QUICK = ["--epochs=3", "--use_gpu=false"]


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    ignored = shutil.ignore_patterns("runs")
    root = shutil.copytree(Path(__file__).parents[1] / "examples", tmp_path_factory.mktemp("x") / "e", ignore=ignored)
    shutil.rmtree(root / "paper/paper", ignore_errors=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECBOLE_MM_CACHE", str(root / "cache"))
        patch.setattr(registry, "_registered", dict(registry._registered))
        patch.syspath_prepend(root / "content_mf")
        assert main(["compare", f"--experiment={root / 'paper/paper.yaml'}", *QUICK]) == 0
        yield root / "paper/paper"
    sys.modules.pop("content_mf", None)


def lists_of(paper, dataset, model):
    results = pd.read_csv(paper / "results.csv").query("dataset == @dataset and model == @model")
    return [dict(np.load(paper / run / "test_ranks.npz")) for run in results["run"]]


def recalls(lists):
    positives = np.split(lists["positive_items"], lists["positive_offsets"][1:-1])
    return np.array([len(set(top) & set(own)) / len(own) for top, own in zip(lists["items"], positives, strict=True)])


def test_it_makes_every_file_that_the_paper_includes(paper):
    source = (paper.parent / "paper.tex").read_text()
    tables = [line[7:-1] for line in source.splitlines() if line.startswith(r"\input")]
    figures = [line[7:].partition("}")[0] for line in source.splitlines() if line.startswith(r"\chart")]
    assert (len(tables), len(figures)) == (6, 7)
    for table in tables:
        assert r"\toprule" in (paper.parent / f"{table}.tex").read_text()
        assert len(pd.read_csv(paper.parent / f"{table}.csv"))
    for figure in figures:
        assert (content := (paper / f"figures/{figure}.pdf").read_bytes()).startswith(b"%PDF")
        assert b"/Subtype /Image" not in content
    assert (paper / "report.html").read_text("utf-8").count("<img") == len(list(paper.glob("figures/*.pdf"))) == 14
    cost = pd.read_csv(paper / "tables/efficiency.csv").set_index(["dataset", "model"])
    assert cost["parameters"]["Comedies", "BPR"] == (941 + 506) * 64


def test_improvement_and_stars_follow_from_the_lists(paper):
    table, tests = pd.read_csv(paper / "tables/results.csv"), pd.read_csv(paper / "significance.csv")
    latex, stars = (paper / "tables/results.tex").read_text(), 0
    for dataset, rows in table.query("metric == 'recall@10'").groupby("dataset"):
        scores = {model: np.mean(list(map(recalls, lists_of(paper, dataset, model))), 0) for model in rows["model"]}
        ours, own = scores.pop("FREEDOM"), rows.set_index("model")
        rival = max(scores, key=lambda model: scores[model].mean())
        assert list(own.index[own["best_rival"]]) == [rival]
        assert own["improvement"]["FREEDOM"] == pytest.approx(100 * (ours.mean() / scores[rival].mean() - 1), abs=0.01)
        assert f"{abs(own['improvement']['FREEDOM']):.2f}" in latex
        p, all_p = stats.ttest_rel(ours, scores[rival]).pvalue, np.sort(tests["p"])
        rejected = all(q * (len(all_p) - n) < 0.05 for n, q in enumerate(all_p) if q <= p * 1.0001)
        assert own["star"]["FREEDOM"] == (rejected and ours.mean() > scores[rival].mean())
        stars += own["star"].sum()
    assert stars and latex.count("$^{*}$") == table["star"].sum()


def test_groups_follow_from_the_lists(paper):
    runs = lists_of(paper, "Comedies", "VBPR")
    for kind in ("history", "popularity"):
        rows = pd.read_csv(paper / f"figures/Comedies-{kind}.csv").query("model == 'VBPR'")
        assert len(rows) == 5
        for group, mean in zip(rows["group"], rows["mean"], strict=True):
            low, high, expected = *map(int, group.split("\N{EN DASH}")), []
            for lists in runs:
                values, sizes = recalls(lists), lists["history_lengths"]
                if kind == "popularity":
                    tops = lists["items"].repeat(np.diff(lists["positive_offsets"]), 0)
                    values = (tops == lists["positive_items"][:, None]).any(1)
                    sizes = lists["item_counts"][lists["positive_items"]]
                expected.append(values[(low <= sizes) & (sizes <= high)].mean())
            assert mean == pytest.approx(np.mean(expected))


def test_a_figure_says_what_it_shows(paper):
    page = (paper / "report.html").read_text("utf-8")
    image = page.partition("Comedies: test accuracy by history")[2].partition("base64,")[2].partition('"')[0]
    sizes = pd.read_csv(paper / "figures/Comedies-history.csv")["size"]
    for words in ("Test Recall@10", "mean of 2 seeds; bars: ±1 standard deviation", *(f"({n:,})" for n in sizes)):
        assert words in b64decode(image).decode()


def test_only_what_changed_is_trained_and_stale_figures_go(paper, capsys):
    plan = paper.parent / "paper.yaml"
    plan.write_text(plan.read_text().replace("[3, 10, 30]", "[3, 5]").replace("  title: [0.5]", "  {}"))
    assert main(["compare", f"--experiment={plan}", *QUICK]) == 0
    assert " 4 to train" in capsys.readouterr().err
    assert not list(paper.glob("figures/*missing*"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"varients": {}}, "Did you mean 'variants'"),
        ({"reference": "GRCN"}, "name one of"),
        ({"variants": {"x": {"dropout": 0}}}, "needs a `model`"),
        ({"variants": {"x": {"model": "FREEDOM", "split_seed": 1}}}, "no setting of FREEDOM or of its training"),
        ({"sensitivity": [{"model": "FREEDOM", "dropout": [0.1, 7]}]}, "dropout=7"),
        ({"missing_modalities": {"audio": 0.5}}, "'audio' is none of"),
        ({"new_items": 1.5}, "new_items=1.5"),
    ],
)
def test_mistakes_show_before_training(data_path, content, message):
    with pytest.raises(UserError, match=message):
        recbole_mm.compare("Pop,FREEDOM", "planted", None, {"data_path": str(data_path)}, experiment=content)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("model", "sees_content"), [("MMBlend", True), ("FREEDOM", True), ("BPR", False)])
def test_new_items_have_no_training_row_and_only_content_finds_them(tmp_path, model, sees_content):
    planted.atomic(tmp_path, n_users=300, n_items=200)
    settings = {"data_path": str(tmp_path), "new_item_share": 0.4, "topk": [12], "epochs": 10, "learning_rate": 0.02}
    result = recbole_mm.run(model, "planted", config_dict=settings | {"train_batch_size": 256}, output_dir="run")
    lists = np.load("run/test_ranks.npz")
    assert len(np.unique(lists["items"])) <= 40
    assert not lists["item_counts"][np.union1d(lists["items"], lists["positive_items"])].any()
    assert (result["test_result"]["recall@12"] > 0.7) == sees_content  # chance is 0.3


def test_every_model_loses_the_same_items_of_a_modality(build):
    def lost(model, share, seed):
        modalities = build(model, missing_modalities={"text": share}, seed=seed)[1].dataset.modalities()
        assert modalities["image"].vectors[1:].any(1).all()
        return set(np.flatnonzero(~modalities["text"].vectors.any(1))) - {0}

    assert len(lost("VBPR", 0.3, 1)) == 30
    assert lost("VBPR", 0.3, 1) == lost("GRCN", 0.3, 2) < lost("GRCN", 0.6, 2)


def test_novelty_and_diversity_follow_their_definitions(build, data_path):
    settings = {"data_path": str(data_path), "metrics": ["Recall", "Novelty", "Diversity"], "topk": [1, 4], "epochs": 1}
    result = recbole_mm.run("BPR", "planted", config_dict=settings, output_dir="run")["test_result"]
    taken, lists = build("BPR")[1].train.dataset.inter_matrix().toarray()[1:], np.load("run/test_ranks.npz")["items"]
    unit = taken / np.linalg.norm(taken, axis=0).clip(min=1)
    cosines = [unit[:, i] @ unit[:, j] for top in lists for i, j in combinations(top, 2)]
    assert result["diversity@4"] == pytest.approx(1 - np.mean(cosines), abs=1e-5)
    assert result["novelty@1"] == pytest.approx(-np.log2(taken.sum(0).clip(min=1)[lists[:, 0]] / 120).mean(), abs=1e-5)
