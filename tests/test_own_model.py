"""The example of docs/own_model.md, found as an installed package's entry point."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import recbole_mm
from recbole_mm.cli import main
from recbole_mm.config import registry

EXAMPLE = Path(__file__).parents[1] / "examples" / "content_mf"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    site = shutil.copytree(EXAMPLE, tmp_path / "site")
    (site / "content_mf-1.dist-info").mkdir()
    (site / "content_mf-1.dist-info/METADATA").write_text("Name: content_mf\nVersion: 1\n")
    (site / "content_mf-1.dist-info/entry_points.txt").write_text(
        "[recbole_mm.models]\nContentMF = content_mf:ContentMF\n"
    )
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()


@pytest.mark.usefixtures("installed")
def test_a_model_of_another_package_trains_compares_and_recommends(data_path):
    common = ["--dataset=planted", f"--data_path={data_path}", "--epochs=8", "--train_batch_size=256"]
    assert main(["--model=ContentMF", *common, "--output_dir=run"]) == 0
    items = [item for _, _, item, _ in recbole_mm.recommend("run", users=["u1"], k=5)]
    assert [int(item[1:]) % 4 for item in items] == [1] * 5
    assert main(["compare", "--models=ContentMF,Pop", "--seeds=1", *common, "--output_dir=table"]) == 0
    recall = pd.read_csv("table/results.csv").set_index("model")["recall@20"]
    assert recall["ContentMF"] > 2 * recall["Pop"]
