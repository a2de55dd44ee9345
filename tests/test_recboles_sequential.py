"""RecBole's sequential models under our adapter, and the two models that are called SASRec."""

import json
import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from recbole.config import Config
from recbole.data.interaction import Interaction
from recbole.model import sequential_recommender as stock

import recbole_mm
from recbole_mm.checks import planted
from recbole_mm.cli import main
from recbole_mm.config.entry import UserConfig
from recbole_mm.config.layers import RunConfig
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.baselines.sequential import ADAPTED, REFUSED
from recbole_mm.models.contract import EXAMPLE
from recbole_mm.models.sequential.windows import latest_windows
from recbole_mm.runs.reopening import stored_config
from recbole_mm.training.experiment import build_model, load_data

LENGTH = 6


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    root = tmp_path_factory.mktemp("ordered")
    planted.ordered(root, n_users=12, n_items=60)
    return {"data_path": str(root), "use_gpu": False, "MAX_ITEM_LIST_LENGTH": LENGTH, "epochs": 1}


def built(name, settings):
    config = UserConfig(name, "ordered", config_dict=settings)
    return (data := load_data(config)), build_model(config, data)


def test_each_of_recboles_models_is_adapted_or_refused_and_the_manual_says_which():
    recboles = {name for name, value in vars(stock).items() if isinstance(value, type)}
    assert {name.removeprefix("RecBole") for name in ADAPTED} == recboles - REFUSED.keys()
    page = (Path(__file__).parents[1] / "docs" / "sequential.md").read_text()
    assert all(f"`{name}`" in page for name in [*ADAPTED, *REFUSED])


@pytest.mark.parametrize("name", ADAPTED)
def test_a_model_takes_a_step_and_scores_as_recboles_class_does(name, settings):
    data, model = built(name, settings)
    model.calculate_loss(next(iter(data.train))).sum().backward()
    assert all(own.grad.isfinite().all() for own in model.parameters() if own.grad is not None)
    torch.optim.Adam(model.parameters(), lr=0.05).step()

    users, whole = np.arange(1, 9), data.train.dataset.histories()
    histories = whole.spans(whole.offsets[users], whole.offsets[users] + users)  # of 1 to 8 events
    batch = model._batch(torch.tensor(users), latest_windows(histories, LENGTH, model.device))
    if name == "SHAN":
        batch[model.ITEM_SEQ] = model.transformed(batch)[model.INVERSE_ITEM_SEQ]
    with torch.no_grad():
        expected = getattr(stock, name.removeprefix("RecBole")).full_sort_predict(model.eval(), batch)[:, 1:].numpy()

    encoder, histories = model.history_encoder(), histories.renumbered(histories.items - 1)
    scores = encoder.network(histories, users - 1) @ encoder.items.T
    np.testing.assert_allclose(scores, expected, atol=1e-4 * np.abs(expected).max())
    alone = encoder.network(histories.take(np.array([2])), users[2:3] - 1) @ encoder.items.T
    np.testing.assert_allclose(alone, expected[2:3], atol=1e-4 * np.abs(expected).max())


def test_recboles_loss_gets_each_event_with_those_before_it(settings, monkeypatch):
    data, model = built("FPMC", settings)
    monkeypatch.setattr(stock.FPMC, "calculate_loss", lambda model, batch: batch)
    batch, histories = (
        model.calculate_loss(Interaction({EXAMPLE: torch.arange(data.train.sample_size)})),
        model._histories,
    )
    expected = [
        (u, list(histories[u][:n][-LENGTH:]), histories[u][n]) for u in range(13) for n in range(1, len(histories[u]))
    ]
    columns = (batch[name].tolist() for name in ("user_id", "item_id_list", "item_length", "item_id"))
    assert [(user, window[:length], item) for user, window, length, item in zip(*columns, strict=True)] == expected
    assert (batch["neg_item_id"] != batch["item_id"]).all()
    assert 0 < batch["neg_item_id"].min() < batch["neg_item_id"].max() < model.n_items


def test_they_are_compared_with_ours_and_a_refusal_comes_first(settings):
    with pytest.raises(recbole_mm.UserError, match=r"KSR cannot run here.*knowledge graph"):
        recbole_mm.compare("SASRec,KSR", "ordered", config_dict=settings, output_dir="refused")
    assert not list(Path().rglob("*.pt"))
    recbole_mm.compare("SASRec,BERT4Rec", "ordered", config_dict=settings, seeds=[1], output_dir="compared")
    runs = [RunFolder(path.parent) for path in Path("compared").rglob("result.json")]
    assert {run.read_manifest()["model"] for run in runs} == {"SASRec", "BERT4Rec"}
    assert len({run.read_manifest()["fingerprint"]["interactions"] for run in runs}) == 1
    for run in runs:
        assert recbole_mm.evaluate(run.path)["test_result"] == json.loads(run.result.read_text())["test_result"]


def test_recboles_entry_points_keep_recboles_sasrec(settings):
    config = Config("SASRec", "ordered", config_dict=settings | {"train_neg_sample_args": None})
    assert config.model_class is stock.SASRec
    assert not isinstance(config, RunConfig)


def test_a_released_run_of_sasrec_is_recboles_and_may_be_named_as_it_was():
    with tarfile.open(Path(__file__).with_name("released") / "0.2.0.tar.xz") as archive:
        archive.extractall(filter="data")
    config = stored_config(RunFolder("runs/SASRec"), {"model": "SASRec", "data_path": "dataset"}, ())
    assert issubclass(config.model_class, stock.SASRec)


def test_sasrec_trains_under_leave_one_out(capsys):
    shutil.copytree(Path(__file__).with_name("cases") / "sasrec_leave_one_out", ".", dirs_exist_ok=True)
    for command in (
        "--model=SASRec --dataset=seq --config_files=seq.yaml --output_dir=recboles_split",
        "prepare --interactions=dataset/seq/seq.inter --split=leave_one_out --dataset=x",
        "--model=SASRec --dataset=x --epochs=1 --output_dir=our_split",
    ):
        assert main(shlex.split(command)) == 0, capsys.readouterr()
    for run in ("recboles_split", "our_split"):
        counts = json.loads(RunFolder(run).result.read_text())["data"]
        assert (counts["users"], counts["valid"], counts["test"]) == (30, 30, 30)
